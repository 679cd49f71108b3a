"""Optimizers and schedulers: how each update ended, and which update ends a step."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from . import (
    _bad_batches,
    _effects,
    _extremes,
    _forks,
    _locating,
    _norms,
    _nvtx,
    _outcomes,
    _patching,
    _progress,
    _weights,
)
from ._losses import Losses
from ._patching import Watch
from ._readback import snapshot
from ._steps import Phase, job

_DISCARDED = "times, gradients were cleared before any optimizer had used them"
# A process with fewer is not taken to be training.
_FEWEST_BACKWARDS = 10


@dataclasses.dataclass(eq=False)
class Tracked:
    """An optimizer."""

    optimizer: weakref.ref[Any]
    name: str
    # The number of the history that its updates belong to.
    history: int | None = None
    # The history that the last update went into, until a scheduler has run for it, and that update's step.
    unscheduled: int | None = None
    updated_in: int = 0
    # Snapshots, taken as each update ends.
    found_inf: list[Any] = dataclasses.field(default_factory=list)
    # Since the last update:
    ran: bool = False
    decides_on_device: bool = False
    through_scaler: bool = False
    scheduler_ran: bool = False
    weights_changed: Any = None
    # Its last update used the gradients of the same backward pass as the one before it, as Muon beside AdamW.
    shares_backward: bool = False

    def groups(self) -> Any:
        return getattr(self.optimizer(), "param_groups", ())

    def weights(self) -> list[Any]:
        return [weight for group in self.groups() for weight in group["params"]]

    def check_gradients(self) -> None:
        self.found_inf[:] = _extremes.check_gradients(self.weights())

    def mark_scheduler(self) -> None:
        """Once for each update, however many schedulers are chained."""
        if self.unscheduled is not None:
            _effects.now().do(functools.partial(self._mark_scheduler, self.unscheduled))
        self.unscheduled, self.scheduler_ran = None, False

    def _mark_scheduler(self, history: int) -> None:
        _nvtx.mark(f"scheduler step={self.updated_in} scaler={history}")

    def update_ended(self, history: int) -> None:
        self.unscheduled = history
        _effects.now().do(job.current_step, functools.partial(setattr, self, "updated_in"))
        if self.scheduler_ran:
            self.mark_scheduler()
        self.ran = self.decides_on_device = self.through_scaler = False
        self.weights_changed = None


@dataclasses.dataclass
class Attempt:
    """What one optimizer did in an update. `found_inf` holds snapshots."""

    tracked: Tracked
    found_inf: list[Any]
    known: bool = True

    def as_part(self) -> _outcomes.Part:
        own = self.tracked
        return _outcomes.Part(own.name, self.known, own.ran, own.decides_on_device, self.found_inf)


def _no_scales() -> tuple[None, None]:
    return None, None


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.optimizers: dict[int, Tracked] = {}
        self.expects_scaler = False
        self.saw_forward = False
        self.inside_optimizer = self.cleared_inside_optimizer = False
        # DeepSpeed's engine speaks for the optimizers and scalers that it runs.
        self.inside_engine = False
        self.engine_optimizer: Tracked | None = None
        # Optimizers that a GradScaler has unscaled or is stepping: its update() will speak for them.
        self.with_scaler: set[Tracked] = set()
        self.stepping: Tracked | None = None
        self.scaler_is_off = False
        self.loss_is_scaled = False
        # The job clipped its gradients without unscaling them first.
        self.norm_is_scaled = False
        self.losses = Losses()
        self.ran_in_backward: list[Tracked] = []
        self._closure_ran = False
        self._made = self._histories = self._backwards = 0
        self._ever_updated = False
        self._updated: set[Tracked] = set()
        self._in_every_step: set[Tracked] | None = None
        self._unused_gradients = self._new_batch = self._discards_are_routine = False

    def track(self, optimizer: Any) -> Tracked:
        key = id(optimizer)
        if key not in self.optimizers:
            optimizers = self.optimizers
            reference = weakref.ref(optimizer, lambda _: optimizers.pop(key, None))
            optimizers[key] = Tracked(reference, f"{type(optimizer).__name__}#{self._made}")
            self._made += 1
        return self.optimizers[key]

    def has_optimizer(self) -> bool:
        return bool(self.optimizers)

    def may_scale(self) -> bool:
        return self.loss_is_scaled or (self.expects_scaler and not self.scaler_is_off)

    def backward_begins(self, roots: list[Any]) -> None:
        self._unused_gradients, self._new_batch = True, False
        self._backwards = min(self._backwards + 1, _FEWEST_BACKWARDS)
        # A closure may compute the same loss many times.
        if not self._closure_ran:
            # Sharpness-aware training uses the pass from before step() only to move the weights.
            if self.cleared_inside_optimizer:
                self.losses.discard()
            self.losses.backward_begins(roots, unscaled=not self.may_scale())
            job.micro_batches = self.losses.passes
        self._closure_ran = self.inside_optimizer
        if not self.saw_forward and job.step == 1:
            message = "processes run their forward pass outside any module. Mark it with ampscope.phase()"
            _nvtx.note("forward_not_seen", message, once=True)

    def backward_ended(self) -> None:
        """To save memory, each weight may have an optimizer that runs as soon as its gradient is ready."""
        if self.ran_in_backward:
            ran, self.ran_in_backward = self.ran_in_backward, []
            self._ever_updated = ran[0].ran = True
            self.publish_without_scaler(ran[0], hidden=self.may_scale())
            self.update_ends(ran)

    def batch_begins(self) -> None:
        self._new_batch = True
        if self._updated:
            self._end_step()

    def update_begins(self, tracked: Tracked) -> None:
        self._ever_updated = True
        if tracked in self._updated and not job.marks_own_steps:
            message = "steps end late, because an optimizer that was expected in them did not run"
            _nvtx.note("step_end_guessed", message)
            self._end_step()
        job.work_begins()

    def gradients_cleared(self, tracked: Tracked) -> None:
        """Gradients that are thrown away unused are how a loop with its own scaler skips a step."""
        if not self._unused_gradients or self.with_scaler or job.marks_own_steps or self._has_rival(tracked):
            return
        self._unused_gradients = False
        _nvtx.note("gradients_discarded", _DISCARDED)
        hidden_scaler = self.expects_scaler and not self.loss_is_scaled and not self.scaler_is_off
        if hidden_scaler or self._new_batch or (job.step > 0 and not self._discards_are_routine):
            self.publish([Attempt(tracked, [], known=False)])
            self.update_ends([tracked])
        else:
            # Sharpness-aware and adversarial training discard a backward pass in every step.
            self._discards_are_routine = True
            self.losses.discard()
            _effects.now().do(_norms.state.reset)

    def forward_begins(self) -> None:
        """A loop that finds its norm not finite drops the gradients, in whatever way, and goes on."""
        if not (_norms.state.is_known and self._unused_gradients):
            return
        if self.inside_optimizer or self.with_scaler or job.marks_own_steps:
            return
        _effects.now().irregular()
        everyone = list(self.optimizers.values())
        if everyone and all(weight.grad is None for each in everyone for weight in each.weights()):
            _nvtx.note("gradients_discarded", _DISCARDED)
            self.publish([Attempt(each, [], known=False) for each in everyone])
            self.update_ends(everyone)

    def _has_rival(self, tracked: Tracked) -> bool:
        """Whether the gradients may be another optimizer's. One that this wraps has the same groups."""
        own = tracked.groups()
        return any(other.groups() is not own for other in list(self.optimizers.values()))

    def publish_without_scaler(self, tracked: Tracked, hidden: bool) -> None:
        if hidden:
            message = "steps ran with no scaler that the hook knows, so their outcome is unknown"
            _nvtx.note("scaler_unknown", f"{message}. See ampscope.step()")
        checks = _locating.enabled and not hidden
        if checks:
            _effects.now().do(tracked.check_gradients)
        self.publish([Attempt(tracked, tracked.found_inf if checks else [], known=not hidden)])

    def publish(self, attempts: list[Attempt], scales: _outcomes.Scales = _no_scales) -> None:
        """Reports one update, of one optimizer or of all those under one scaler."""
        first, effects = attempts[0].tracked, _effects.now()
        if first.history is None:
            first.history, self._histories = self._histories, self._histories + 1
        update = _outcomes.Update(
            history=first.history,
            parts=[each.as_part() for each in attempts],
            attempt=job.attempt,
            is_replayed=job.will_replay,
            scales=scales,
            losses=self.losses,
            divisor=self.losses.divisor,
            norm_is_scaled=self.norm_is_scaled,
            weights_changed=first.weights_changed,
        )
        if _locating.enabled:
            _locating.locator.update_ends(first.history)
        effects.do(update.report)
        for each in attempts:
            tracked = each.tracked
            tracked.update_ended(first.history)
            tracked.shares_backward = not self.losses.passes
            self.with_scaler.discard(tracked)
        self.losses.begin_anew()
        self._unused_gradients = self.loss_is_scaled = self.norm_is_scaled = self._closure_ran = False

    def update_ends(self, updated: Iterable[Tracked]) -> None:
        """A step ends once every optimizer that has run in all steps so far has run in it."""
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
            _nvtx.note("steps_not_seen", message)
        else:
            message = "processes made an optimizer and ran backward passes, but never called its step()"
            _nvtx.note("optimizer_never_ran", message)

    def _end_step(self) -> None:
        self._in_every_step = (self._in_every_step or self._updated) & self._updated or self._updated
        self._updated = set()
        if job.step == 0 and job.data_parallel_ranks is None:
            distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
            job.data_parallel_ranks = None if distributed else 1
        job.end_step()


state = State()
_forks.reset_in_children(state)
_progress.keep(state, live=("optimizers",))
_progress.keep_each(lambda: list(state.optimizers.values()), live=("updated_in", "found_inf"))
_progress.keep_each(lambda: (state.losses,), live=Losses.LIVE)


def _measure_norm(optimizer: Any, tracked: Tracked) -> None:
    is_unscaled = tracked in state.with_scaler or state.inside_engine or not state.may_scale()
    if is_unscaled and not _norms.state.is_known and (job.is_sampled or _bad_batches.folder):
        with _patching.contained("gradient norm"):
            # Under a scaler, the others' gradients may still be scaled.
            others = [
                each for each in state.optimizers.values() if each.shares_backward and not state.with_scaler
            ]
            weights = {id(weight): weight for each in (tracked, *others) for weight in each.weights()}
            _norms.state.measure(list(weights.values()), getattr(optimizer, "grad_scale", None))


def _inspect_step(optimizer: Any, tracked: Tracked) -> Watch:
    """Around an optimizer's step that is sampled."""
    # Some optimizers change the gradients as they go. With a closure, there are none before the step.
    backwards = job.backwards
    if state.losses.passes:
        _measure_norm(optimizer, tracked)
    sample = _weights.change_sampler(tracked.weights()) if job.is_sampled else None
    before = sample() if sample else None
    rounding = None
    with _patching.contained("weight samples"):
        rounding = _weights.RoundingSample(optimizer) if _weights.rounding_is_due() else None
    yield
    if job.backwards > backwards:
        _measure_norm(optimizer, tracked)
    if sample:
        tracked.weights_changed = snapshot((before != sample()).any())
    if rounding and not job.will_replay:
        with _patching.contained("weight samples"):
            rounding.report(tracked.history or 0)


@_effects.repeatable(_effects.same_receiver)
def _optimizer_step(optimizer: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if state.inside_engine and state.engine_optimizer and job.is_sampled:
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
        with Phase("optimizer"):
            if job.is_sampled or _bad_batches.folder or _weights.rounding_is_due():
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


def _optimizer_made(optimizer: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    state.track(optimizer)


@_effects.repeatable(_effects.same_receiver)
def _zero_grad(optimizer: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if state.inside_optimizer:
        state.cleared_inside_optimizer = True
    elif id(optimizer) in state.optimizers and not state.inside_engine:
        state.gradients_cleared(state.track(optimizer))
    yield


@_effects.repeatable(_effects.same_receiver)
def _scheduler_step(scheduler: Any, /, *args: Any, **kwargs: Any) -> Watch:
    optimizer = scheduler.optimizer
    # Accelerate's and Lightning's optimizers stand for one of PyTorch's.
    inner = getattr(optimizer, "optimizer", None)
    tracked = state.optimizers.get(id(optimizer)) or state.optimizers.get(id(inner))
    if tracked and tracked.through_scaler:
        # It comes between the scaler's step() and its update().
        tracked.scheduler_ran = True
    elif tracked:
        tracked.mark_scheduler()
    yield


def _graph_replayed(graph: Any) -> Watch:
    job.has_graphs = True
    if not job.marks_own_steps:
        message = "processes replay CUDA graphs. The hook cannot see an update in one: use ampscope.step()"
        _nvtx.note("graph_replays", message, once=True)
    yield


def _all_subclasses(base: type) -> set[type]:
    return {base}.union(*map(_all_subclasses, base.__subclasses__()))


def install() -> None:
    base = torch.optim.Optimizer
    # Every optimizer class passes its step() through this once. PyTorch's own step hooks would not do: they
    # miss exceptions, and torch.compile traces them away.
    profile = base.profile_hook_step
    base.profile_hook_step = staticmethod(lambda step: _patching.watched(profile(step), _optimizer_step))
    for made_already in _all_subclasses(base):
        if getattr(vars(made_already).get("step"), "hooked", False):
            _patching.watch(made_already, "step", _optimizer_step)
    _patching.watch(base, "__init__", _optimizer_made)
    _patching.watch(base, "zero_grad", _zero_grad)
    _patching.watch(torch.cuda.CUDAGraph, "replay", _graph_replayed)
    atexit.register(state.job_ends)
    for scheduler in _all_subclasses(torch.optim.lr_scheduler.LRScheduler):
        if "step" in vars(scheduler):
            _patching.watch(scheduler, "step", _scheduler_step)
