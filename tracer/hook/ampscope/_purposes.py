"""What the collectives of this thread are for, while it is in a framework's function that says so."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

from . import _effects, _forks, _patching, _progress
from ._patching import Watch

ROOT_UNIT = "(root)"


class Intent(NamedTuple):
    purpose: str | None = None
    unit: str | None = None
    # The operations that it speaks for, or None for all.
    ops: tuple[str, ...] | None = None


UNKNOWN = Intent()
OTHER = Intent("other")


class _Current(threading.local):
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.intent = UNKNOWN


current = _Current()
_forks.reset_in_children(current)
_progress.keep(current, mirrored=("intent",))


def of(op: str) -> Intent:
    intent = current.intent
    return intent if intent.ops is None or op in intent.ops else UNKNOWN


def during_call(intent: Intent) -> Watch:
    """The innermost call decides."""
    outer, current.intent = current.intent, intent
    try:
        yield
    finally:
        current.intent = outer


def watcher_for(intent: Intent) -> _patching.Watcher:
    @_effects.repeatable()
    def with_intent(*args: Any, **kwargs: Any) -> Watch:
        return during_call(intent)

    return with_intent


def declare(module: str, intent: Intent, *paths: str) -> None:
    """Paths are `function` or `Class.method`. Those that this release of the module lacks are passed over."""

    def watch_all(imported: Any) -> None:
        for path in paths:
            kind, _, name = path.rpartition(".")
            owner = getattr(imported, kind, None) if kind else imported
            if hasattr(owner, name):
                _patching.watch(owner, name, watcher_for(intent))

    _patching.when_imported(module, watch_all)
