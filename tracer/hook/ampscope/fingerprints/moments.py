"""The moments of a step at which the optimizers and their weights are fingerprinted."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..core import forks
from ..core.containment import contained
from ..core.job import job
from ..core.readback import snapshot
from ..core.sampling import Allowance
from ..loop import models
from . import digests, states, weights
from .batches import inputs

if TYPE_CHECKING:
    from ..loop.updates import Tracked


class _State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.last_updated_step: int | None = None
        self.checkpoints = Allowance()


_state = _State()
forks.reset_in_children(_state)


def _weights_of(optimizers: Iterable[Tracked]) -> list[Any]:
    return [weight for each in optimizers for weight in each.weights()]


def _send_state(optimizers: list[Tracked], at_checkpoint: bool) -> None:
    alive = [optimizer for each in optimizers if (optimizer := each.optimizer()) is not None]
    schedulers = [scheduler for each in optimizers for scheduler in each.schedulers]
    states.send(alive, schedulers, states.learning_rate_of(alive[0]) if alive else None, at_checkpoint)


def update_begins(tracked: Tracked, optimizers: Iterable[Tracked]) -> None:
    last, _state.last_updated_step = _state.last_updated_step, job.step
    is_due = weights.sampler.is_due() if last != job.step else weights.sampler.sample is not None
    if last is None or (last == 0 and job.step == 1):
        with contained("the optimizers' state"):
            _send_state(list(optimizers), at_checkpoint=False)
    if is_due:
        gradients_ready(tracked, optimizers)


def gradients_ready(tracked: Tracked, optimizers: Iterable[Tracked]) -> None:
    if digests.may_compute():
        with contained("digests of the weights"):
            weights.sampler.update_begins(tracked.weights(), _weights_of(list(optimizers)))


def clipping_begins(optimizers: Iterable[Tracked]) -> None:
    """Each rank clips by its own norm, so after one unreduced gradient all of them would differ."""
    if job.samples.digests and not job.capture and digests.may_compute():
        with contained("digests of the weights"):
            weights.sampler.keep_gradients(_weights_of(list(optimizers)))


def _has_gradients(tracked: Tracked, in_models: set[int]) -> Any:
    """A snapshot. A master copy's gradient is overwritten and never zeroed, so only a model's counts."""
    own = [weight for weight in tracked.weights() if id(weight) in in_models]
    held = [digests.local_part(weight.grad) for weight in own if weight.grad is not None]
    witness = next((each for each in reversed(held) if digests.is_readable(each) and each.numel()), None)
    return snapshot(witness.any()) if witness is not None and 2 * len(held) > len(own) else 0.0


def backward_begins(optimizers: Iterable[Tracked]) -> None:
    """Gradients were zeroed if any pass between two updates begins without them."""
    weights.sampler.unclipped.clear()
    if not job.samples.each_weight:
        return
    watched = [
        each for each in list(optimizers) if each.updated_in == job.step - 1 and each.may_keep_gradients()
    ]
    if watched and digests.may_compute():
        with contained("gradients"):
            in_models = {id(weight) for _, weight in models.trainable_parameters()}
            for tracked in watched:
                tracked.had_gradients.append(_has_gradients(tracked, in_models))


def checkpoint_begins(optimizers: Iterable[Tracked]) -> None:
    has_trained = _state.last_updated_step is not None and threading.get_ident() == job.thread
    if has_trained and digests.may_compute() and _state.checkpoints.take(job.step):
        with contained("digests of a checkpoint"):
            _send_state(list(optimizers), at_checkpoint=True)
            weights.send_for_checkpoint(_weights_of(list(optimizers)))


def install() -> None:
    job.at_step_end += [inputs.step_ends, weights.sampler.step_ends]
