"""The job's own profiler comes first. The capture library gives CUPTI up while it runs.

Kineto takes CUPTI as it is prepared, which a schedule does before its warm-up, even to trace only the CPU.
Once it is disabled, it has read all its records. emit_nvtx() and emit_itt() enable and disable without it.
"""

from __future__ import annotations

from typing import Any

import torch

from ..core import forks, nvtx
from ..core.job import job
from ..core.probes import Watch
from ..core.readback import JobsTrace
from . import operators


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        JobsTrace.is_active = JobsTrace.is_running = False


state = State()
forks.reset_in_children(state)


def prepared(*args: Any, **kwargs: Any) -> None:
    nvtx.mark("profiler", active=1)
    operators.give_way()


def enabled(config: Any, activities: Any, *args: Any, **kwargs: Any) -> Watch:
    operators.give_way()
    yield
    if activities:
        JobsTrace.is_active = True
        JobsTrace.is_running = torch.profiler.ProfilerActivity.CUDA in activities


def disabled(*args: Any, **kwargs: Any) -> Watch:
    yield
    if JobsTrace.is_active:
        JobsTrace.is_active = False
        nvtx.mark("profiler", active=0)
        job.readback.catch_up()
