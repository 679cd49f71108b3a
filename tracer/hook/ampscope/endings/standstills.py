"""The stack of a process that stands still or crashes. standstill.cpp is the half that needs no GIL."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import os
import sys
import threading
import traceback
from typing import Any

from ..core import native, nvtx, threads
from ..core.containment import contained
from ..core.job import job, spool
from . import exits, stacks

_watched_process = 0


def _training_stack() -> str:
    frames = sys._current_frames()
    # On a GPU, the backward pass calls Python from threads of autograd's, while the loop's thread waits.
    known = {thread.ident for thread in threading.enumerate() if type(thread).__name__ != "_DummyThread"}
    others = [ident for ident in frames if ident not in known and ident != _thread.get_ident()]
    idents = [*(others if job.in_backward else ()), job.thread]
    return stacks.text_of(
        each for ident in idents if ident in frames for each in traceback.walk_stack(frames[ident])
    )


def _handled_exception() -> str:
    """The exception being handled, as a frame. Clean-up that waits for other ranks may never print it."""
    by_thread: Any = getattr(sys, "_current_exceptions", dict)()
    handled = by_thread.get(job.thread)
    error = handled[1] if isinstance(handled, tuple) else handled
    if not isinstance(error, Exception) or isinstance(error, StopIteration) or not error.__traceback__:
        return ""
    place = stacks.text_of(list(traceback.walk_tb(error.__traceback__))[-1:])
    return f"{place}, which raised {' '.join(nvtx.masked(repr(error)).split()):.200}\n"


def _take_stacks(wait: Any) -> None:
    last = None
    while standstill := wait():
        native.library.ampscope_stack_taken()
        with contained("stack"):
            if (taken := (standstill, _handled_exception() + _training_stack())) != last:
                stacks.mark("standstill", taken[1])
            last = taken


def _begin() -> None:
    global _watched_process
    if not (library := native.library):
        return
    # Python's own writer of stacks, which takes no lock. Not every release exports it.
    dump = getattr(ctypes.pythonapi, "_Py_DumpTracebackThreads", None)
    library.ampscope_watch(
        os.fsencode(exits.last_words_path(os.getpid())), ctypes.c_ulong(threading.get_ident()), dump
    )
    if _watched_process == os.getpid():
        return
    _watched_process = os.getpid()
    atexit.register(library.ampscope_stop_watching)
    threads.start_waiter(_take_stacks, "ampscope_await_standstill")


def joins_group() -> None:
    job.mark_start()
    _begin()


def install() -> None:
    if spool:
        job.at_first_step.append(_begin)
