"""How far training has come, by the counts of the framework, the optimizers and their schedules."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from ..core import nvtx
from ..core.job import job
from ..core.readback import Values, snapshot

# A weight that seldom gets a gradient has a lower count, so several are read.
_COUNTS_READ = 8


def learning_rate_of(optimizer: Any) -> Any:
    """A snapshot of the highest. Of rates that are tensors, one stands for all."""
    rates = [
        rate for group in getattr(optimizer, "param_groups", ()) if (rate := group.get("lr")) is not None
    ]
    if all(isinstance(rate, (int, float)) for rate in rates):
        return float(max(rates)) if rates else None
    return snapshot(rates[0])


def _counts_of(optimizer: Any) -> list[Any]:
    """Apex and Transformer Engine count in the groups."""
    holders = itertools.chain(optimizer.param_groups, optimizer.state.values())
    counts = (each["step"] for each in holders if isinstance(each, dict) and "step" in each)
    return [snapshot(count) for count in itertools.islice(counts, _COUNTS_READ)]


def send(optimizers: list[Any], schedulers: list[Any], rate: Any, at_checkpoint: bool) -> None:
    plain = [each for each in optimizers if isinstance(vars(each).get("state"), dict)]
    states = [state for each in plain for state in each.state.values() if isinstance(state, dict)]
    tensors = sum(isinstance(value, torch.Tensor) for state in states for value in state.values())
    text = nvtx.text(
        "training_state",
        step=job.step,
        at_checkpoint=at_checkpoint or None,
        job_step=None if at_checkpoint else job.own_count,
        optimizer_tensors=tensors if plain else None,
        schedule_steps=max([int(getattr(each, "last_epoch", 0)) for each in schedulers], default=None),
    )

    def publish(values: Values) -> None:
        counts = [int(count) for count in values[1:] if count is not None]
        nvtx.mark(text, learning_rate=values[0], optimizer_steps=max(counts, default=None))

    job.readback.request([rate, *(count for each in plain for count in _counts_of(each))], publish)
