"""Why a process ends: its exception, its exit code, and the signal that killed a child of its own."""

from __future__ import annotations

import atexit
import glob
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from ..core import forks, nvtx
from ..core.containment import shielded
from ..core.job import job, spool
from ..core.probes import Watch
from . import stacks

# A launcher raises these about its workers, which record their own failures.
_OF_LAUNCHERS = ("ChildFailedError", "SignalException", "ProcessRaisedException", "ProcessExitedException")


def last_words_path(pid: int) -> str:
    """A file in the spool for what cannot go through NVTX, because the process is stuck, crashing or dead."""
    return os.path.join(spool or "", f"{os.uname().nodename}-{pid}.last")


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.has_raised = False


state = State()
forks.reset_in_children(state)
# Each runs when the process ends of an exception, once that has been written down.
at_failure: list[Callable[[], None]] = []


def _is_recorded(pid: int) -> bool:
    return bool(spool and glob.glob(os.path.join(glob.escape(spool), f"*-{pid}.events")))


def _is_loader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return bool(data and data.get_worker_info() is not None)


def report_exception(error: BaseException | None) -> None:
    if error is None or isinstance(error, SystemExit) or state.has_raised or _is_loader_worker():
        return
    if type(error).__name__ in _OF_LAUNCHERS and not job.trains:
        return
    state.has_raised = True
    if not job.trains:
        job.mark_start()
        distributed: Any = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            job.announce()
    # A handler's traceback begins at the handler, so the frames around that come from the live stack.
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    if frames and frames[-1][0].f_back:
        frames += traceback.walk_stack(frames[-1][0].f_back)
    stacks.mark("exception", stacks.text_of(frames))
    try:
        message = nvtx.masked(str(error)).strip()[:2000]
    except Exception:
        message = ""
    nvtx.mark("exit", exception=f"{type(error).__name__}: {message}" if message else type(error).__name__)
    for callback in at_failure:
        callback()


def report_unhandled() -> None:
    """Python keeps it even where the job has put an excepthook of its own in the place of ours."""
    # IPython and pytest also set sys.last_value for exceptions that they have handled.
    if "IPython.core.interactiveshell" not in sys.modules and "_pytest" not in sys.modules:
        report_exception(getattr(sys, "last_value", None))


def leaves_group(group: Any = None) -> None:
    """Reports an exception in flight: leaving the group fails the other ranks, and the job may swallow it."""
    if group is None and not isinstance(error := sys.exc_info()[1], (StopIteration, GeneratorExit)):
        report_exception(error)


def excepthook(kind: Any, error: BaseException, *args: Any) -> None:
    report_exception(error)


def exit(code: Any = None) -> None:
    """torch.multiprocessing and Hydra catch the exception, print it and exit."""
    if code is not None and not (isinstance(code, int) and code == 0):
        report_exception(sys.exc_info()[1])


def exit_at_once(status: int) -> None:
    """A forked worker ends this way, with no exit handler."""
    if status:
        report_exception(sys.exc_info()[1])
    if job.trains or state.has_raised or _is_recorded(os.getpid()):
        nvtx.mark("exit", code=status & 255)


def _note_child(pid: int, code: int | None) -> None:
    """Only its parent learns which signal killed a process."""
    if code is not None and code < 0 and _is_recorded(pid):
        with open(last_words_path(pid), "a") as file:
            file.write(f"\nsignal {-code}\n")


def child_ended(child: Any, *args: Any, **kwargs: Any) -> Watch:
    was_running = child.returncode is None
    yield
    if was_running:
        _note_child(child.pid, child.returncode)


def install() -> None:
    atexit.register(shielded(report_unhandled))
