"""Wraps PyTorch's functions so that neither our errors nor our code can reach the job or its compiler."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any

from . import _nvtx
from ._native import enter, leave, unwind

Function = Callable[..., Any]
# A watcher gets a call's arguments, and at its one `yield` the call's result. If it returns without
# yielding, the call goes unwatched. If the call raises, only the watcher's `finally` and `with` blocks run.
Watch = Generator[None, Any, None]
Watcher = Callable[..., Watch]
Keywords = dict[str, Any]
# The slot of a call whose end is of no interest.
_NOT_LEFT = -1


def pass_on_signal(error: Exception) -> None:
    """Python runs the job's signal handlers in whatever code is running, and their errors are the job's."""
    codes = set()
    for handler in filter(callable, map(signal.getsignal, signal.valid_signals())):
        function = handler.func if isinstance(handler, functools.partial) else handler
        codes |= {getattr(each, "__code__", None) for each in (function, type(function).__call__)}
    if any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def note_failure(what: str, error: Exception) -> None:
    pass_on_signal(error)
    message = f"parts of the Python hook failed, and the job went on without them. {what}: {error!r:.200}"
    _nvtx.note("hook_failed", message, once=True)


@contextlib.contextmanager
def contained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note_failure(what, error)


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
    if name in sys.modules:
        with contained(name):
            then(sys.modules[name])
        return
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.callbacks.setdefault(name, []).append(then)


def _no_compiler(callback: object) -> object:
    return None


# Dynamo takes over every frame that runs under a compiled function. This turns it off and on.
_set_eval_frame: Callable[[object], object] = _no_compiler
# True only in the code that Dynamo traces, where a wrapper must be nothing but the call that it wraps.
is_traced: Callable[[], bool] = bool


def shielded(function: Function) -> Function:
    """For a callback that PyTorch or a routine runs: it raises nothing and is never compiled."""

    def shield(*args: Any, **kwargs: Any) -> Any:
        compiler = _set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        except Exception as error:
            note_failure(getattr(function, "__name__", "callback"), error)
        finally:
            _set_eval_frame(compiler)

    return shield


class Driver:
    """Runs watchers."""

    def begin(self, watcher: Watcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch | None:
        watch = watcher(*args, **kwargs)
        for _ in watch:
            return watch
        return None

    def finish(self, watch: Watch | Keywords, returned: bool, result: object) -> None:
        """A call that has no watch, since a routine may have entered it, is known by its own dictionary."""
        if isinstance(watch, dict):
            return
        if not returned:
            return watch.close()
        try:
            watch.send(result)
        except StopIteration:
            return

    def interrupt(self) -> None:
        """To be called before anything but a watcher reads or changes where the loop is."""


PLAIN = Driver()
driver = PLAIN


def _begin(watcher: Watcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch | None:
    compiler = _set_eval_frame(None)
    try:
        return driver.begin(watcher, args, kwargs)
    except Exception as error:
        note_failure(watcher.__name__, error)
        return None
    finally:
        _set_eval_frame(compiler)


def _finish(watch: Watch | Keywords, returned: bool, result: object) -> None:
    compiler = _set_eval_frame(None)
    try:
        driver.finish(watch, returned, result)
    except Exception as error:
        note_failure(getattr(watch, "__name__", "watcher"), error)
    finally:
        _set_eval_frame(compiler)


class Gate:
    """While it is closed, a wrapper costs one test."""

    closed = False


_OPEN = Gate()


def watched(original: Function, watcher: Watcher, gate: Gate = _OPEN) -> Function:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_traced() or gate.closed:
            return original(*args, **kwargs)
        slot = watch = None
        try:
            slot = enter(watcher, args, kwargs)
            if slot is None and (watch := _begin(watcher, args, kwargs)) is None:
                slot = _NOT_LEFT
            result = original(*args, **kwargs)
        except BaseException:
            if slot is None or not unwind(slot):
                _finish(watch or kwargs, False, None)
            raise
        if slot is None or not leave(slot, result):
            _finish(watch or kwargs, True, result)
        return result

    return wrapper


def watch(owner: Any, name: str, watcher: Watcher, gate: Gate = _OPEN) -> None:
    with contained(name):
        wrapper = watched(getattr(owner, name), watcher, gate)
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)


def never_compile(function: Function) -> None:
    when_imported("torch._dynamo", lambda dynamo: dynamo.eval_frame.skip_code(function.__code__))


def hide_from_compiler(torch: Any) -> None:
    global is_traced
    compiler = getattr(torch, "compiler", None)
    is_traced = getattr(compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling

    def find_switch(_dynamo: Any) -> None:
        global _set_eval_frame
        _set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame

    when_imported("torch._dynamo", find_switch)
    # All wrappers share one code object, and so do all shields.
    for function in (watched(_begin, _nothing), shielded(_begin), _begin, _finish):
        never_compile(function)


def _nothing() -> Watch:
    yield
