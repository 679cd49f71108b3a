"""The state that says where in its step the loop is, and copies of it that can be put back."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

_CONTAINERS = frozenset((list, set, dict, collections.Counter))


class _Kept(NamedTuple):
    holders: Callable[[], Iterable[Any]]
    live: frozenset[str]
    mirrored: tuple[str, ...]


_kept: list[_Kept] = []


def keep(holder: Any, *, live: Iterable[str] = (), mirrored: Iterable[str] = ()) -> None:
    """All attributes count but the `live` ones, which effects keep up to date or which never steer a watcher.

    The others stand still in a repeated step, except for those that are `mirrored` for readers elsewhere.
    """
    keep_each(lambda: (holder,), live=live, mirrored=mirrored)


def keep_each(
    holders: Callable[[], Iterable[Any]], *, live: Iterable[str] = (), mirrored: Iterable[str] = ()
) -> None:
    _kept.append(_Kept(holders, frozenset(live), tuple(mirrored)))


def mirrored_values() -> list[tuple[Any, str, Any]]:
    """Each holder and name, with the value that this thread sees."""
    return [
        (holder, name, getattr(holder, name))
        for kept in _kept
        for name in kept.mirrored
        for holder in kept.holders()
    ]


def _copy(attributes: dict[str, Any], live: frozenset[str]) -> dict[str, Any]:
    return {
        name: value.copy() if type(value) in _CONTAINERS else value
        for name, value in attributes.copy().items()
        if name not in live
    }


class Part(NamedTuple):
    # An object's own dictionary. That of a threading.local is one thread's, which any thread can then reach.
    attributes: dict[str, Any]
    kept: _Kept
    values: dict[str, Any]


class Progress:
    """The state as this thread sees it, with that of the other threads which `earlier` knows."""

    def __init__(self, earlier: Progress | None = None) -> None:
        found = [(vars(holder), kept) for kept in _kept for holder in kept.holders()]
        found += [(part.attributes, part.kept) for part in earlier._parts.values()] if earlier else []
        self._parts: dict[int, Part] = {}
        for attributes, kept in found:
            if (key := id(attributes)) not in self._parts:
                part = Part(attributes, kept, _copy(attributes, kept.live))
                # Most parts stay as they were, and a step may have thousands of calls.
                known = earlier._parts.get(key) if earlier else None
                self._parts[key] = known if known and known.values == part.values else part

    def __len__(self) -> int:
        return len(self._parts)

    def is_as(self, other: Progress) -> bool:
        theirs = other._parts
        return all(key in theirs and part.values == theirs[key].values for key, part in self._parts.items())

    def restore(self, replace: Callable[[Any], Any] = lambda value: value, mirrored: bool = True) -> None:
        """Each value goes through `replace`."""
        for attributes, kept, values in self._parts.values():
            for name, value in _copy(values, frozenset(() if mirrored else kept.mirrored)).items():
                attributes[name] = replace(value)
