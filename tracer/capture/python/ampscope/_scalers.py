"""GradScaler and its subclasses."""

from __future__ import annotations

from typing import Any

import torch

from . import _locating, _norms, _nvtx, _patching
from ._patching import Watch
from ._readback import snapshot
from ._steps import Phase, job
from ._updates import Attempt, state

_watched_classes: set[type] = set()
# The calls under way, so that a subclass's call to super() is not counted again.
_inside: set[str] = set()


def _scale(scaler: Any, outputs: Any) -> Watch:
    if not scaler._enabled:
        state.scaler_is_off = True
    elif "scale" not in _inside and not state.inside_engine:
        _inside.add("scale")
        try:
            scaled = yield
        finally:
            _inside.discard("scale")
        state.loss_is_scaled = True
        state.losses.scaled(outputs, scaled)
        if _locating.enabled:
            _locating.locator.loss_found(outputs)


def _unscale(scaler: Any, optimizer: Any) -> Watch:
    if scaler._enabled and not state.inside_engine:
        state.with_scaler.add(state.track(optimizer))
        with Phase("optimizer"):
            yield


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
    for key, record in scaler._per_optimizer_states.items():
        if tracked := state.optimizers.get(key):
            flags = [snapshot(flag) for flag in record["found_inf_per_device"].values()]
            # Only PyTorch's own optimizers show whether they ran. For the others, the scaler decides.
            if tracked.through_scaler and not isinstance(tracked.optimizer(), torch.optim.Optimizer):
                tracked.ran = tracked.decides_on_device = True
            attempts.append(Attempt(tracked, flags, known=tracked.through_scaler or not has_own_step))
    return attempts


def _update(scaler: Any, *args: Any, **kwargs: Any) -> Watch:
    if not scaler._enabled or "update" in _inside or state.inside_engine:
        return
    _inside.add("update")
    try:
        with Phase("optimizer"):
            attempts, scale = _attempts(scaler), snapshot(scaler._scale)
            yield
            if not attempts:
                return
            if not all(attempt.known for attempt in attempts):
                _nvtx.note("scaler_unknown", "steps ran under a scaler with a step() of its own")
            job.work_begins()
            state.publish(attempts, scale, snapshot(scaler._scale))
    finally:
        _inside.discard("update")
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
