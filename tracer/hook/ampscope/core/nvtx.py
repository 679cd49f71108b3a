"""Annotations as NVTX text: a kind, then key=value fields. docs/reference/annotations.md describes them."""

from __future__ import annotations

import collections
import functools
from urllib.parse import quote

from . import native

_notes: collections.Counter[str] = collections.Counter()


@functools.lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return quote(text, safe="()[],:#/+", errors="backslashreplace")


def masked(value: str, name: str = "") -> str:
    """Without credentials. All text that the job made goes through this, before it is cut."""
    return native.mask(*(each.encode(errors="backslashreplace").decode() for each in (name, value)))


def text(kind: str, /, **fields: object) -> str:
    """A field of None is left out. A key such as `pass_` loses its underscore."""
    for key, value in fields.items():
        if isinstance(value, (int, float)):
            kind += f" {_escaped(key.rstrip('_'))}={+value}"
        elif value is not None:
            kind += f" {_escaped(key.rstrip('_'))}={_escaped(str(value))}"
    return kind


def mark(kind: str, /, **fields: object) -> None:
    native.mark(text(kind, **fields))


def note(name: str, message: str, *, once: bool = False) -> None:
    """Adds to a data_quality counter."""
    key = name + message
    _notes[key] += 1
    if not once or _notes[key] == 1:
        mark("note", id=name, message=masked(message))
