"""Runs a callback as soon as a module has been imported."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any

from .containment import contained


class _Finder:
    """Leaves the finding to the others, and calls back once a module has run."""

    def __init__(self) -> None:
        self.callbacks: dict[str, list[Callable[[Any], None]]] = {}
        # Modules that had begun to run before they were asked for, as one has that is importing torch.
        self.under_way: set[str] = set()
        self.finished: set[str] = set()
        self._searching: set[str] = set()

    def call_back(self, name: str, module: Any) -> None:
        self.finished.add(name)
        for callback in self.callbacks.pop(name, ()):
            with contained(name):
                callback(module)

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        catch_up()
        if name not in self.callbacks or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching.discard(name)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            self.call_back(module.__name__, module)

        spec.loader.exec_module = exec_module
        return spec


_finder = _Finder()


def _is_running(name: str) -> bool:
    """A module is in sys.modules from the moment that it begins to run."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return getattr(spec, "_initializing", False) and name not in _finder.finished


def catch_up() -> None:
    """Nothing says when a module that was under way has finished, so each later import looks."""
    for name in [name for name in tuple(_finder.under_way) if not _is_running(name)]:
        _finder.under_way.discard(name)
        if name in sys.modules:
            _finder.call_back(name, sys.modules[name])


def when_imported(name: str, then: Callable[[Any], None]) -> None:
    if name in sys.modules and not _is_running(name):
        with contained(name):
            then(sys.modules[name])
        return
    if name in sys.modules:
        _finder.under_way.add(name)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.callbacks.setdefault(name, []).append(then)


def is_gone(name: str) -> bool:
    """Whether a package that has been imported certainly lacks this module. Nothing more is imported."""
    package, *parts = name.split(".")
    roots = list(getattr(sys.modules.get(package), "__path__", ()))
    if name in sys.modules or not (roots and all(map(os.path.isdir, roots))):
        return False
    stems = [os.path.join(root, *parts) for root in roots]
    return not any(os.path.exists(stem + ending) for stem in stems for ending in ("", ".py", ".pyc"))
