"""The hook's own threads."""

from __future__ import annotations

import _thread
import ctypes
import inspect
from collections.abc import Callable
from typing import Any

from . import native


def start_waiter(work: Callable[[Any], None], native_wait: str) -> None:
    """Runs `work` with a function of the native library's that waits without the GIL.

    The thread is none of `threading`'s, so the job does not see it.
    """
    # gevent and eventlet put a coroutine in the place of a thread, which would block the job as it waits.
    if inspect.isbuiltin(_thread.start_new_thread):
        _thread.start_new_thread(work, (getattr(ctypes.CDLL(native.library._name), native_wait),))
