"""Ray's workers. Ray catches their exceptions and ends them with SIGKILL, so no exit handler runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from ..core import nvtx, patching
from ..core.job import job
from ..core.probes import Function, Probe, Target, Watch
from ..endings import exits


def _is_training_thread() -> bool:
    return job.step == 0 or threading.get_ident() == job.thread


def _function_failed(error: BaseException) -> None:
    if _is_training_thread():
        exits.report_exception(error)


def _function_runs() -> Watch:
    yield
    if job.step > 0 and _is_training_thread():
        job.readback.drain()
        nvtx.mark("exit", code=0)


def _thread_starts(runner: Any, target: Function) -> Watch:
    """Ray Train runs the job's function in a thread."""
    yield (
        runner,
        patching.shell_of(target, Probe(_function_runs, on_error=_function_failed), "Ray's function"),
    )


def _task_failed(
    _error: Any, function_name: str, traceback_str: str, cause: Any, *args: Any, **kwargs: Any
) -> None:
    if job.step > 0 and isinstance(cause, BaseException) and cause.__traceback__:
        exits.report_exception(cause)


def targets() -> Iterator[Target]:
    runner = "ray.train.v2._internal.execution.worker_group.thread_runner"
    yield Target(runner, "ThreadRunner.run", Probe(_thread_starts))
    yield Target("ray.exceptions", "RayTaskError.__init__", Probe(_task_failed))
