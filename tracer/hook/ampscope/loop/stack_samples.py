"""Starts the thread that samples the training thread's stack. stack_samples.cpp does the work."""

from __future__ import annotations

import atexit
import opcode
import os
import sys
import threading
from typing import Any

from ..core import native, threads
from ..core.job import job


def _take_samples(wait: Any) -> None:
    while wait():
        native.take_stack_sample()


def _begin() -> None:
    # Without a GIL, nothing keeps another thread's frames still while they are read.
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    known_threads = vars(threading).get("_active", {})
    minor, resume = sys.version_info.minor, opcode.opmap.get("RESUME", -1)
    if native.set_up_stack_samples(sys._current_frames, known_threads, job, package, minor, resume):
        atexit.register(native.end_stack_samples)
        threads.start_waiter(_take_samples, "ampscope_await_stack_sample")


def install() -> None:
    # Both `record` and nsys set it.
    if "NVTX_INJECTION64_PATH" in os.environ:
        job.at_first_step.append(_begin)
