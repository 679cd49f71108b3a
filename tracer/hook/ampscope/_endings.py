"""Why a process ends: its exception, its exit code, and the signal that killed a child of its own."""

from __future__ import annotations

import atexit
import functools
import glob
import os
import sys
import traceback
from typing import Any

from . import _effects, _forks, _nvtx, _patching, _stacks
from ._patching import Function, Watch
from ._steps import job, spool

# A launcher raises these about its workers, which speak for themselves.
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
_forks.reset_in_children(state)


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
    _stacks.mark("exception", _stacks.text_of(frames))
    try:
        message = str(error).strip()[:2000]
    except Exception:
        message = ""
    _nvtx.mark("exit", exception=f"{type(error).__name__}: {message}" if message else type(error).__name__)


def report_unhandled() -> None:
    """Python keeps it even where the job has put an excepthook of its own in the place of ours."""
    # These keep there one that they have dealt with.
    if "IPython.core.interactiveshell" not in sys.modules and "_pytest" not in sys.modules:
        report_exception(getattr(sys, "last_value", None))


def _leaves_group(group: Any = None) -> Watch:
    """The other ranks fail of this at once, and the job may go on to swallow its exception."""
    if group is None and not isinstance(error := sys.exc_info()[1], (StopIteration, GeneratorExit)):
        report_exception(error)
    yield


def _excepthook(kind: Any, error: BaseException, *args: Any) -> Watch:
    report_exception(error)
    yield


def _exit(code: Any = None) -> Watch:
    """torch.multiprocessing and Hydra catch the exception, print it and exit."""
    if code:
        report_exception(sys.exc_info()[1])
    yield


def _exit_at_once(status: int) -> Watch:
    """A forked worker ends this way, with no exit handler."""
    if status:
        report_exception(sys.exc_info()[1])
    if job.trains or state.has_raised or _is_recorded(os.getpid()):
        _nvtx.mark("exit", code=status & 255)
    yield


def _reporting(run: Function) -> Function:
    @functools.wraps(run)
    def run_and_report(process: Any) -> Any:
        try:
            return run(process)
        except BaseException as error:
            _patching.shielded(report_exception)(error)
            raise

    return run_and_report


def _note_child(pid: int, code: int | None) -> None:
    """Only its parent learns which signal killed a process."""
    if code is not None and code < 0 and _is_recorded(pid):
        with open(last_words_path(pid), "a") as file:
            file.write(f"\nsignal {-code}\n")


@_effects.apart
def _child_ended(child: Any, *args: Any, **kwargs: Any) -> Watch:
    was_running = child.returncode is None
    yield
    if was_running:
        _note_child(child.pid, child.returncode)


def _watch_processes(module: Any) -> None:
    module.BaseProcess.run = _reporting(module.BaseProcess.run)


def install() -> None:
    _patching.watch(sys, "excepthook", _excepthook)
    _patching.watch(sys, "exit", _exit)
    _patching.watch(os, "_exit", _exit_at_once)
    _patching.when_imported("multiprocessing.process", _watch_processes)
    if (distributed := sys.modules["torch"].distributed).is_available():
        _patching.watch(distributed, "destroy_process_group", _leaves_group)
    atexit.register(_patching.shielded(report_unhandled))
    if spool:
        for module, method in (
            ("subprocess", "_handle_exitstatus"),
            ("multiprocessing.popen_fork", "poll"),
            ("multiprocessing.popen_forkserver", "poll"),
        ):
            _patching.when_imported(module, functools.partial(_watch_children, method))


def _watch_children(method: str, module: Any) -> None:
    _patching.watch(module.Popen, method, _child_ended)
