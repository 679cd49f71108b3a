"""Keeps the hook's errors from the job, and its code from the job's compiler."""

from __future__ import annotations

import contextlib
import functools
import signal
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from . import native, nvtx
from .probes import Function


def pass_on_signal(error: Exception) -> None:
    """Python runs the job's signal handlers in whatever code is running, and their errors are the job's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # Most errors come straight from a built-in, and asking for every signal's handler takes long.
    if len(frames) <= 1:
        return
    codes = set()
    for handler in filter(callable, map(signal.getsignal, signal.valid_signals())):
        function = handler.func if isinstance(handler, functools.partial) else handler
        codes |= {getattr(each, "__code__", None) for each in (function, type(function).__call__)}
    if any(frame.f_code in codes for frame in frames):
        raise error


def note_failure(what: str, error: Exception) -> None:
    pass_on_signal(error)
    message = f"parts of the Python hook failed, and the job went on without them. {what}: "
    nvtx.note("hook_failed", message + nvtx.masked(repr(error))[:200], once=True)


native.on_failure(note_failure)


@contextlib.contextmanager
def contained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note_failure(what, error)


@contextlib.contextmanager
def ignoring(*kinds: type[Exception]) -> Iterator[None]:
    """For errors that the hook expects. A signal handler may raise the same kind, such as TimeoutError."""
    try:
        yield
    except kinds as error:
        pass_on_signal(error)


def _no_compiler(callback: object) -> object:
    return None


# Dynamo takes over every frame that runs under a compiled function. This turns it off and on.
_set_eval_frame: Callable[[object], object] = _no_compiler
# True only in the code that Dynamo traces, where the hook must do nothing.
is_traced: Callable[[], bool] = bool


def use_compiler_switch(switch: Callable[[object], object]) -> None:
    global _set_eval_frame
    _set_eval_frame = switch
    native.use_compiler_switch(switch)


def shielded(function: Function) -> Function:
    """For a callback that PyTorch or Python runs: it raises nothing and is never compiled."""

    def shield(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return None
        compiler = _set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        except Exception as error:
            note_failure(getattr(function, "__name__", "callback"), error)
        finally:
            _set_eval_frame(compiler)

    return shield
