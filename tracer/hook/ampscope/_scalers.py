"""GradScaler and its subclasses."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Any

import torch

from . import _effects, _locating, _norms, _nvtx, _patching, _progress
from ._patching import Watch
from ._readback import snapshot
from ._steps import Phase, job
from ._updates import Attempt, Tracked, state

_watched_classes: set[type] = set()


class _Calls:
    def __init__(self) -> None:
        # Those under way, so that a subclass's call to super() is not counted again.
        self.inside: set[str] = set()
        # What update() is about to forget: the optimizers of this update, and a snapshot of the scale.
        self.optimizers: list[Tracked] = []
        self.scale: Any = None

    def update_begins(self, scaler: Any) -> None:
        self.optimizers, self.scale = [], snapshot(scaler._scale)
        for key, record in scaler._per_optimizer_states.items():
            if tracked := state.optimizers.get(key):
                tracked.found_inf[:] = map(snapshot, record["found_inf_per_device"].values())
                self.optimizers.append(tracked)

    def scales(self, scaler: Callable[[], Any]) -> tuple[Any, Any]:
        return self.scale, snapshot(scaler()._scale)


_calls = _Calls()
_progress.keep(_calls, live=("optimizers", "scale"))


def _same_scaling(needs: _effects.Needs, scaler: Any, outputs: Any) -> None:
    needs.equal(scaler, operator.attrgetter("_enabled"))
    needs.equal(outputs, type)


def _same_pair(needs: _effects.Needs, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    needs.same(scaler)
    needs.same(optimizer)


@_effects.repeatable(_same_scaling)
def _scale(scaler: Any, outputs: Any) -> Watch:
    if not scaler._enabled:
        state.scaler_is_off = True
    elif "scale" not in _calls.inside and not state.inside_engine:
        _calls.inside.add("scale")
        try:
            scaled = yield
        finally:
            _calls.inside.discard("scale")
        state.loss_is_scaled = True
        state.losses.scaled(outputs, scaled)
        if _locating.enabled:
            _locating.locator.loss_found(outputs)


@_effects.repeatable(_same_pair)
def _unscale(scaler: Any, optimizer: Any) -> Watch:
    if scaler._enabled and not state.inside_engine:
        state.with_scaler.add(state.track(optimizer))
        with Phase("optimizer"):
            yield


@_effects.repeatable(_same_pair)
def _step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Watch:
    if not scaler._enabled:
        state.scaler_is_off = True
        return
    if state.inside_engine:
        return
    tracked = state.track(optimizer)
    state.update_begins(tracked)
    state.norm_is_scaled = _norms.state.is_known and not state.with_scaler
    state.with_scaler.add(tracked)
    tracked.through_scaler = True
    # A fused optimizer is called on skipped steps too, and reads found_inf on the device.
    tracked.decides_on_device = bool(getattr(optimizer, "_step_supports_amp_scaling", False))
    state.stepping = tracked
    try:
        with Phase("optimizer"):
            yield
    finally:
        state.stepping = None


def _attempts(scaler: Any) -> list[Attempt]:
    has_own_step = not type(scaler).step.__module__.startswith("torch.")
    attempts = []
    for tracked in _calls.optimizers:
        # Only PyTorch's own optimizers show whether they ran. For the others, the scaler decides.
        if tracked.through_scaler and not isinstance(tracked.optimizer(), torch.optim.Optimizer):
            tracked.ran = tracked.decides_on_device = True
        attempts.append(Attempt(tracked, tracked.found_inf, known=tracked.through_scaler or not has_own_step))
    return attempts


@_effects.repeatable(_effects.same_receiver)
def _update(scaler: Any, *args: Any, **kwargs: Any) -> Watch:
    if not scaler._enabled or "update" in _calls.inside or state.inside_engine:
        return
    _calls.inside.add("update")
    try:
        with Phase("optimizer"):
            _effects.now().do_with(scaler, _calls.update_begins)
            attempts = _attempts(scaler)
            yield
            if not attempts:
                return
            if not all(attempt.known for attempt in attempts):
                _nvtx.note("scaler_unknown", "steps ran under a scaler with a step() of its own")
            job.work_begins()
            state.publish(attempts, functools.partial(_calls.scales, weakref.ref(scaler)))
    finally:
        _calls.inside.discard("update")
    if job.step <= 2:
        job.configure(loss_scale="dynamic", growth_interval=scaler._growth_interval)
    state.update_ends(attempt.tracked for attempt in attempts)


def _watch_class(kind: type, base: type) -> None:
    for each in kind.__mro__:
        if issubclass(each, base) and each not in _watched_classes:
            _watched_classes.add(each)
            for name, watcher in (("scale", _scale), ("unscale_", _unscale), ("update", _update)):
                if name in vars(each):
                    _patching.watch(each, name, watcher)


def install() -> None:
    base = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler

    def scaler_made(scaler: Any, /, *args: Any, **kwargs: Any) -> Watch:
        _watch_class(type(scaler), base)
        yield

    _watch_class(base, base)
    _patching.watch(base, "__init__", scaler_made)
    _patching.watch(base, "step", _step)
