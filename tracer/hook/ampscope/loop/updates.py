"""Optimizers and schedulers: their calls, the values of each update, and the provisional end of a step."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import weakref
from collections.abc import Generator, Iterable
from typing import Any

import torch

from ..core import forks, native, nvtx, patching
from ..core.capture import Capture
from ..core.containment import contained, shielded
from ..core.job import OPTIMIZER, job
from ..core.probes import Function, Probe, Watch
from ..core.readback import snapshot
from ..fingerprints import moments, states
from ..fingerprints.tensors import fingerprinter
from ..fingerprints.weights import sampler
from ..numerics import bad_batches, extremes, locating, norms, weights
from . import models, outcomes
from .losses import Loss, Losses

# A process with fewer is not taken to be training.
_FEWEST_BACKWARDS = 10


@dataclasses.dataclass(eq=False)
class Tracked:
    """An optimizer."""

    optimizer: weakref.ref[Any]
    number: int
    name: str
    # The number of the history that its updates belong to.
    history: int | None = None
    # The history that the last update went into, until a scheduler has run for it, and that update's step.
    unscheduled: int | None = None
    updated_in: int = 0
    # Since the last update:
    ran: bool = False
    decides_on_device: bool = False
    through_scaler: bool = False
    scheduler_ran: bool = False
    weights_changed: Any = None
    learning_rate: Any = None
    # On a sampled step, a snapshot for each backward pass: whether gradients were there as it began.
    had_gradients: list[Any] = dataclasses.field(default_factory=list)
    # Its last update used the gradients of the same backward pass as the one before it, as Muon beside AdamW.
    shares_backward: bool = False
    # The part of the models that it trains, once it is known that the job has several losses.
    trains: str | None = None
    schedulers: weakref.WeakSet[Any] = dataclasses.field(default_factory=weakref.WeakSet)

    def groups(self) -> Any:
        return getattr(self.optimizer(), "param_groups", ())

    def weights(self) -> list[Any]:
        return [weight for group in self.groups() for weight in group["params"]]

    def may_keep_gradients(self) -> bool:
        """Until a pass is known to have begun without them."""
        return not any(isinstance(each, float) and not each for each in self.had_gradients)

    def as_part(self, found_inf: list[Any], known: bool = True) -> outcomes.Part:
        return outcomes.Part(self.name, known, self.ran, self.decides_on_device, found_inf)

    def mark_scheduler(self) -> None:
        """Once for each update, however many schedulers are chained."""
        if self.unscheduled is not None:
            native.mark(f"scheduler step={self.updated_in} scaler={self.unscheduled}")
        self.unscheduled, self.scheduler_ran = None, False

    def update_ended(self, history: int) -> None:
        self.unscheduled, self.updated_in = history, job.step
        if self.scheduler_ran:
            self.mark_scheduler()
        self.ran = self.decides_on_device = self.through_scaler = False
        self.weights_changed = self.learning_rate = None
        self.had_gradients = []


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.optimizers: dict[int, Tracked] = {}
        self.expects_scaler = False
        self.saw_forward = False
        self.inside_optimizer = self.cleared_inside_optimizer = False
        # A framework's engine speaks for the optimizers and scalers that it runs.
        self.inside_engine = False
        self.engine_optimizer: Tracked | None = None
        # Optimizers that a GradScaler has unscaled or is stepping: its update() will speak for them.
        self.with_scaler: set[Tracked] = set()
        self.stepping: Tracked | None = None
        self._updating: Tracked | None = None
        self.scaler_is_off = False
        self.loss_is_scaled = False
        # The job clipped its gradients without unscaling them first.
        self.norm_is_scaled = False
        self.losses = Losses()
        self.ran_in_backward: list[Tracked] = []
        self._closure_ran = False
        self._made = self._histories = self._backwards = self._calls = 0
        self._ever_updated = False
        self._updated: set[Tracked] = set()
        # The numbers of the optimizers that have had a loss of their own.
        self._with_loss: set[int] = set()
        self._in_every_step: set[Tracked] | None = None
        self._unused_gradients = False
        # How often gradients were discarded since the last update, and the fewest times before any.
        self._discards, self._usual_discards = 0, 1

    def track(self, optimizer: Any) -> Tracked:
        key = id(optimizer)
        if key not in self.optimizers:
            reference = models.reference_in(self.optimizers, optimizer)
            self.optimizers[key] = Tracked(reference, self._made, f"{type(optimizer).__name__}#{self._made}")
            self._made += 1
        return self.optimizers[key]

    def has_optimizer(self) -> bool:
        return bool(self.optimizers)

    def may_scale(self) -> bool:
        return self.loss_is_scaled or (self.expects_scaler and not self.scaler_is_off)

    def backward_begins(self, roots: list[Any], weight: Any = None) -> None:
        self._unused_gradients = True
        self._backwards = min(self._backwards + 1, _FEWEST_BACKWARDS)
        moments.backward_begins(self.optimizers.values())
        # A closure may compute the same loss many times.
        if not self._closure_ran:
            # Sharpness-aware training uses the pass from before step() only to move the weights.
            if self.cleared_inside_optimizer:
                self.losses.discard()
            self.losses.backward_begins(roots, unscaled=not self.may_scale(), weight=weight)
            job.micro_batches = self.losses.passes
        self._closure_ran = self.inside_optimizer
        if not self.saw_forward and job.step == 1:
            message = "processes run their forward pass outside any module. Mark it with ampscope.phase()"
            nvtx.note("forward_not_seen", message, once=True)

    def backward_ended(self) -> None:
        """To save memory, each weight may have an optimizer that runs as soon as its gradient is ready."""
        # A closure makes the gradients only after the update has begun.
        if self.inside_optimizer and self._updating and sampler.sample:
            moments.gradients_ready(self._updating, self.optimizers.values())
        if self.ran_in_backward:
            ran, self.ran_in_backward = self.ran_in_backward, []
            self._ever_updated = ran[0].ran = True
            self.publish_without_scaler(ran[0], hidden=self.may_scale())
            self.update_ends(ran)

    def batch_begins(self) -> None:
        if self._updated:
            self._end_step()

    def update_begins(self, tracked: Tracked) -> None:
        self._ever_updated = True
        if tracked in self._updated and not job.marks_own_steps:
            self._end_step()
        job.work_begins()
        # A scaler's step() has said so already.
        if tracked is not self.stepping:
            self._updating, tracked.learning_rate = tracked, states.learning_rate_of(tracked.optimizer())
            moments.update_begins(tracked, self.optimizers.values())

    def gradients_cleared(self, tracked: Tracked) -> None:
        if self._unused_gradients and not (
            self.with_scaler or job.marks_own_steps or self._has_rival(tracked)
        ):
            self._discard([tracked])

    def forward_begins(self) -> None:
        """A loop that finds its norm not finite drops the gradients, in whatever way, and goes on."""
        if not (norms.state.norms and self._unused_gradients):
            return
        if self.inside_optimizer or self.with_scaler or job.marks_own_steps:
            return
        everyone = list(self.optimizers.values())
        if everyone and all(weight.grad is None for each in everyone for weight in each.weights()):
            self._discard(everyone)

    def _discard(self, owners: list[Tracked]) -> None:
        """The analyzers decide whether this drops a step. The provisional count guesses the same."""
        hidden_scaler = self.expects_scaler and not self.loss_is_scaled and not self.scaler_is_off
        self._discards += 1
        ends_step = hidden_scaler or self._discards > self._usual_discards
        parts = {each: each.as_part([], known=False) for each in owners}
        self._report(f"discarded hidden_scaler={hidden_scaler:d}", parts, (None, None), ends_step)
        if ends_step:
            self.update_ends(owners)

    def _has_rival(self, tracked: Tracked) -> bool:
        """Whether the gradients may be another optimizer's. One that this wraps has the same groups."""
        own = tracked.groups()
        return any(other.groups() is not own for other in list(self.optimizers.values()))

    def publish_without_scaler(self, tracked: Tracked, hidden: bool) -> None:
        if hidden:
            message = "steps ran with no scaler that the hook knows, so their outcome is unknown"
            nvtx.note("scaler_unknown", f"{message}. See ampscope.step()")
        checks = locating.enabled and not hidden
        found_inf = extremes.check_gradients(tracked.weights()) if checks else []
        self.publish({tracked: tracked.as_part(found_inf, known=not hidden)})

    def publish(self, parts: dict[Tracked, outcomes.Part], scales: tuple[Any, Any] = (None, None)) -> None:
        """Reports one update, of one optimizer or of all those under one scaler."""
        self._discards, self._usual_discards = 0, min(self._usual_discards, self._discards)
        self._report("updated", parts, scales, ends_attempt=True)

    def _report(
        self, kind: str, parts: dict[Tracked, outcomes.Part], scales: tuple[Any, Any], ends_attempt: bool
    ) -> None:
        first = next(iter(parts))
        # An optimizer that only ever discards, as the wrapper of sharpness-aware training, takes no number.
        if first.history is None and ends_attempt:
            first.history, self._histories = self._histories, self._histories + 1
        history = first.history or 0
        call = None
        if not (job.marks_own_steps or job.will_replay):
            call, self._calls = self._calls, self._calls + 1
            native.mark(f"{kind} call={call} optimizers={','.join([str(each.number) for each in parts])}")
        if locating.enabled and ends_attempt:
            locating.locator.update_ends(history)
        attempt = f" attempt={job.attempt}" if job.attempt else ""
        update = outcomes.Update(
            f"step={job.step}{attempt} scaler={history}",
            history,
            call,
            list(parts.values()),
            job.will_replay,
            norms.state.take(),
            self.norm_is_scaled,
            bad_batches.keeper.take() if bad_batches.folder and ends_attempt else None,
        )
        shares_backward = not self.losses.passes
        seen = outcomes.Seen(first.weights_changed, first.learning_rate, first.had_gradients)
        outcomes.report(update, scales, self._take_loss(first), seen)
        for tracked in parts if ends_attempt else ():
            tracked.update_ended(history)
            tracked.shares_backward = shares_backward
            self.with_scaler.discard(tracked)
        self._unused_gradients = self.loss_is_scaled = self.norm_is_scaled = self._closure_ran = False

    def _take_loss(self, tracked: Tracked) -> Loss:
        loss = self.losses.take()
        if loss.value is None or loss.name:
            return loss
        self._with_loss.add(tracked.number)
        if len(self._with_loss) > 1 and tracked.trains is None:
            tracked.trains = models.name_of_owner(tracked.weights())
        return loss._replace(name=tracked.trains)

    def update_ends(self, updated: Iterable[Tracked]) -> None:
        """A provisional step ends once every optimizer that has run in all steps so far has run in it."""
        if job.marks_own_steps or job.will_replay:
            return
        self._updated.update(updated)
        if self._in_every_step is None:
            # One that shares its weights with another was replaced by it, or is wrapped by it.
            done = {id(weight) for tracked in self._updated for weight in tracked.weights()}
            others = set(self.optimizers.values()) - self._updated
            waiting = any(done.isdisjoint(map(id, tracked.weights())) for tracked in others)
        else:
            waiting = any(tracked.optimizer() is not None for tracked in self._in_every_step - self._updated)
        if not waiting:
            self._end_step()

    def job_ends(self) -> None:
        if self._backwards < _FEWEST_BACKWARDS or self._ever_updated or job.marks_own_steps:
            return
        if not self._made:
            message = "processes ran backward passes with no optimizer. Mark steps with ampscope.step()"
            nvtx.note("steps_not_seen", message)
        else:
            message = "processes made an optimizer and ran backward passes, but never called its step()"
            nvtx.note("optimizer_never_ran", message)

    def _end_step(self) -> None:
        self._in_every_step = (self._in_every_step or self._updated) & self._updated or self._updated
        self._updated = set()
        if job.step == 0 and job.data_parallel_ranks is None:
            distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
            job.data_parallel_ranks = None if distributed else 1
        job.end_step()


state = State()
forks.reset_in_children(state)


def _norm_is_due() -> bool:
    """Two runs have the same weights in step 0, so their norms there tell a wrong scale from a drift."""
    return job.samples.values or job.samples.tensors or job.step == 0


def _measure_norm(optimizer: Any, tracked: Tracked) -> None:
    is_unscaled = tracked in state.with_scaler or state.inside_engine or not state.may_scale()
    if is_unscaled and not norms.state.norms and (_norm_is_due() or bad_batches.folder):
        with contained("gradient norm"):
            # Under a scaler, the others' gradients may still be scaled.
            others = [
                each for each in state.optimizers.values() if each.shares_backward and not state.with_scaler
            ]
            by_id = {id(weight): weight for each in (tracked, *others) for weight in each.weights()}
            norms.state.measure(list(by_id.values()), getattr(optimizer, "grad_scale", None))


def _inspect_step(optimizer: Any, tracked: Tracked) -> Watch:
    """Around an optimizer's step that is sampled."""
    # Some optimizers change the gradients as they go. With a closure, there are none before the step.
    backwards = job.backwards
    if state.losses.passes:
        _measure_norm(optimizer, tracked)
    sample = weights.change_sampler(tracked.weights()) if job.samples.values else None
    before = sample() if sample else None
    rounding = None
    with contained("weight samples"):
        rounding = weights.RoundingSample(optimizer) if weights.rounding_is_due() else None
    with fingerprinter.update(optimizer) if job.samples.tensors else contextlib.nullcontext():
        yield
    if job.backwards > backwards:
        _measure_norm(optimizer, tracked)
    if sample:
        tracked.weights_changed = snapshot((before != sample()).any())
    if rounding and not job.will_replay:
        with contained("weight samples"):
            rounding.report(tracked.history or 0)


def _update_replayed(tracked: Tracked, found_inf: Any) -> None:
    """Only a fused optimizer can run under a scaler in a CUDA graph, and it is told of an overflow."""
    state.update_begins(tracked)
    tracked.ran, tracked.decides_on_device = True, found_inf is not None
    if found_inf is None:
        state.publish_without_scaler(tracked, state.may_scale())
    else:
        state.publish({tracked: tracked.as_part([snapshot(found_inf)])})
    state.update_ends([tracked])


def _captured_step(optimizer: Any, capture: Capture) -> Watch:
    state.inside_optimizer = True
    try:
        with capture.phase("optimizer"):
            yield
    finally:
        state.inside_optimizer = False
    capture.defer(_update_replayed, state.track(optimizer), getattr(optimizer, "found_inf", None))


def _optimizer_step(optimizer: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if job.capture and not (state.inside_optimizer or state.inside_engine):
        yield from _captured_step(optimizer, job.capture)
        return
    if state.inside_engine and state.engine_optimizer and _norm_is_due():
        own, state.engine_optimizer = state.engine_optimizer, None
        yield from _inspect_step(optimizer, own)
    if state.inside_optimizer or state.inside_engine:
        return
    if job.in_backward:
        state.ran_in_backward.append(state.track(optimizer))
        return
    # A scaler may have been given a wrapper, whose step() is not PyTorch's and calls this one.
    tracked = state.stepping or state.track(optimizer)
    state.update_begins(tracked)
    state.inside_optimizer = True
    try:
        with OPTIMIZER:
            if _norm_is_due() or bad_batches.folder or weights.rounding_is_due():
                yield from _inspect_step(optimizer, tracked)
            else:
                yield
    finally:
        state.inside_optimizer = state.cleared_inside_optimizer = False
    tracked.ran = True
    if tracked in state.with_scaler:
        return

    hidden = state.may_scale() or getattr(optimizer, "found_inf", None) is not None or "grad_scaler" in kwargs
    state.publish_without_scaler(tracked, hidden)
    state.update_ends([tracked])


_STEP = Probe(_optimizer_step)


def _probed_step(step: Function) -> Function:
    return patching.shell_of(step, _STEP, "Optimizer.step")


def step_wrapped(step: Function) -> Watch:
    """Every optimizer class passes its step() through this once.

    PyTorch's own step hooks would not do: they miss exceptions, and torch.compile traces them away.
    """
    wrapped = yield
    yield _probed_step(wrapped)


def optimizer_made(optimizer: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    state.track(optimizer)


def inside_engine(*args: Any, **kwargs: Any) -> Generator[None, Any, Any]:
    """The optimizers that run in here are not the loop's updates, as when a step only makes their state."""
    outer, state.inside_engine = state.inside_engine, True
    try:
        return (yield)
    finally:
        state.inside_engine = outer


def clipping_begins() -> None:
    if not state.inside_engine:
        moments.clipping_begins(state.optimizers.values())


def zero_grad(optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
    if state.inside_optimizer:
        state.cleared_inside_optimizer = True
    elif not state.inside_engine and (tracked := state.optimizers.get(id(optimizer))):
        state.gradients_cleared(tracked)


def scheduler_step(scheduler: Any, /, *args: Any, **kwargs: Any) -> None:
    optimizer = getattr(scheduler, "optimizer", None)
    # Accelerate's and Lightning's optimizers stand for one of PyTorch's.
    inner = getattr(optimizer, "optimizer", None)
    tracked = state.optimizers.get(id(optimizer)) or state.optimizers.get(id(inner))
    if tracked and job.step == 0:
        tracked.schedulers.add(scheduler)
    if tracked and tracked.through_scaler:
        # It comes between the scaler's step() and its update().
        tracked.scheduler_ran = True
    elif tracked:
        tracked.mark_scheduler()


def install() -> None:
    norms.before_clipping.append(clipping_begins)
    for made_already in patching.all_subclasses(torch.optim.Optimizer):
        if getattr(vars(made_already).get("step"), "hooked", False):
            made_already.step = _probed_step(made_already.step)  # type: ignore[attr-defined]
    atexit.register(shielded(lambda: state.job_ends()))
