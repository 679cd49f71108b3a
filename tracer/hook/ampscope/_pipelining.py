"""The schedules and stages of torch.distributed.pipelining."""

from __future__ import annotations

from typing import Any

import torch

from . import _native, _passes, _patching, _purposes, _updates
from ._patching import Watch
from ._purposes import Intent
from ._steps import Phase, job

_BETWEEN_STAGES = Intent("pipeline", ops=("send", "recv"))


def _schedule_runs(schedule: Any, /, *args: Any, **kwargs: Any) -> Watch:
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
        _updates.state.losses.divisor = chunks if getattr(schedule, "scale_grads", False) else 1
        # A later stage's first wait comes before any forward pass.
        job.work_begins()
    yield from _purposes.during_call(_BETWEEN_STAGES)
    # Older schedules leave some of their sends without a wait().
    _native.end_flights_between_stages()


def _inside_stage(phase: str) -> Watch:
    """Sends in here are the model's own, such as those of ring attention."""
    with Phase(phase):
        yield from _purposes.during_call(_purposes.UNKNOWN)


def _forward(*args: Any, **kwargs: Any) -> Watch:
    if job.trains:
        yield from _inside_stage("forward")


def _backward(
    stage: Any, bwd_chunk_id: int, loss: Any = None, full_backward: bool = True, *args: Any, **kwargs: Any
) -> Watch:
    if not stage.has_backward:
        return
    # A pass that leaves the weights' gradients for later goes through autograd.grad(), which is not watched.
    if full_backward or stage.is_first or getattr(stage, "dw_builder", None):
        yield from _inside_stage("backward")
    else:
        with _passes.backward_pass([] if loss is None else [loss]):
            yield from _inside_stage("backward")


def _rest_of_backward(stage: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if stage.has_backward:
        yield from _inside_stage("backward")


def _watch(module: Any) -> None:
    for schedule in (module.PipelineScheduleSingle, module.PipelineScheduleMulti):
        _patching.watch(schedule, "step", _schedule_runs)
    _patching.watch(module._PipelineSchedule, "_compute_loss", _forward)
    stage = module._PipelineStageBase
    _patching.watch(stage, "forward_one_chunk", _forward)
    _patching.watch(stage, "backward_one_chunk", _backward)
    for name in ("backward_weight_one_chunk", "perform_reduce_grad"):
        if hasattr(stage, name):
            _patching.watch(stage, name, _rest_of_backward)


def install() -> None:
    _patching.when_imported("torch.distributed.pipelining.schedules", _watch)
