"""The schedules and stages of torch.distributed.pipelining."""

from __future__ import annotations

from typing import Any

import torch

from ..core import native
from ..core.job import BACKWARD, job
from ..core.probes import Intent, Watch
from ..loop import backward, updates

BETWEEN_STAGES = Intent("pipeline", ops=("send", "recv"))


def schedule_runs(schedule: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if schedule._has_backward and torch.is_grad_enabled():
        stages = getattr(schedule, "_stages", None) or [schedule._stage]
        chunks = schedule._n_microbatches
        job.configure(
            stages=stages[0].group_size,
            virtual_stages=stages[0].num_stages,
            chunks=chunks,
            schedule=type(schedule).__name__,
        )
        job.passes_per_batch = chunks * len(stages)
        updates.state.losses.divisor = chunks if getattr(schedule, "scale_grads", False) else 1
        # A later stage's first wait comes before any forward pass.
        job.work_begins()
    yield
    # Older schedules leave some of their sends without a wait().
    native.end_flights_between_stages()


def chunk_backward(
    stage: Any, bwd_chunk_id: int, loss: Any = None, full_backward: bool = True, *args: Any, **kwargs: Any
) -> Watch | None:
    # A pass that leaves the weights' gradients for later goes through autograd.grad(), which has no probe.
    if stage.has_backward and not (full_backward or stage.is_first or getattr(stage, "dw_builder", None)):
        return backward.whole_pass([] if loss is None else [loss])
    return rest_of_backward(stage)


def rest_of_backward(stage: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if stage.has_backward:
        with BACKWARD:
            yield
