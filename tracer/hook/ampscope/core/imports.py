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
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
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
            for callback in self.callbacks.pop(module.__name__, ()):
                with contained(module.__name__):
                    callback(module)

        spec.loader.exec_module = exec_module
        return spec


_finder = _Finder()


def when_imported(name: str, then: Callable[[Any], None]) -> None:
    # A module is in sys.modules from the moment that it begins to run.
    if name in sys.modules and name not in _finder.callbacks:
        with contained(name):
            then(sys.modules[name])
        return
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
