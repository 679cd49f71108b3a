"""GradScaler and its subclasses."""

from __future__ import annotations

import sys
import weakref
from typing import Any

import torch

from ..core import compat, nvtx, patching
from ..core.capture import Capture
from ..core.job import OPTIMIZER, job
from ..core.probes import Probe, Watch
from ..core.readback import snapshot
from ..numerics import locating, norms
from .outcomes import Part
from .updates import Tracked, state

# The calls under way, so that a subclass's call to super() is not counted again.
_inside: set[str] = set()
_probed_classes: weakref.WeakSet[type] = weakref.WeakSet()


def _scale(scaler: Any, /, outputs: Any) -> Watch:
    if not scaler._enabled:
        state.scaler_is_off = True
    elif "scale" not in _inside and not state.inside_engine:
        _inside.add("scale")
        try:
            scaled = yield
        finally:
            _inside.discard("scale")
        if job.capture and isinstance(outputs, torch.Tensor):
            job.capture.defer(loss_given, outputs.detach(), scaled.detach())
        else:
            loss_given(outputs, scaled)


def loss_given(loss: Any, scaled: Any) -> None:
    state.loss_is_scaled = True
    state.losses.scaled(loss, scaled)
    if locating.enabled:
        locating.locator.loss_found(loss)


def _captured(capture: Capture) -> Watch:
    """In a CUDA graph, the optimizer speaks for the update."""
    with capture.phase("optimizer"):
        yield


def _unscale(scaler: Any, /, optimizer: Any) -> Watch:
    if job.capture:
        yield from _captured(job.capture)
    elif scaler._enabled and not state.inside_engine:
        state.with_scaler.add(state.track(optimizer))
        with OPTIMIZER:
            yield


def step(scaler: Any, /, optimizer: Any, *args: Any, **kwargs: Any) -> Watch:
    if not scaler._enabled:
        state.scaler_is_off = True
        return
    if job.capture:
        yield from _captured(job.capture)
        return
    if state.inside_engine:
        return
    tracked = state.track(optimizer)
    state.update_begins(tracked)
    state.norm_is_scaled = bool(norms.state.norms) and not state.with_scaler
    state.with_scaler.add(tracked)
    tracked.through_scaler = True
    # A fused optimizer is called on skipped steps too, and reads found_inf on the device.
    tracked.decides_on_device = bool(getattr(optimizer, "_step_supports_amp_scaling", False))
    state.stepping = tracked
    try:
        with OPTIMIZER:
            yield
    finally:
        state.stepping = None


def _parts_of_update(scaler: Any) -> dict[Tracked, Part]:
    """To be asked before update(), which forgets them."""
    parts = {}
    for key, record in scaler._per_optimizer_states.items():
        if not (tracked := state.optimizers.get(key)):
            continue
        # Only PyTorch's own optimizers show whether they ran. For the others, the scaler decides.
        if tracked.through_scaler and not isinstance(tracked.optimizer(), torch.optim.Optimizer):
            tracked.ran = tracked.decides_on_device = True
        known = tracked.through_scaler or type(scaler).step.__module__.startswith("torch.")
        if not known:
            nvtx.note("scaler_unknown", "steps ran under a scaler with a step() of its own")
        flags = record["found_inf_per_device"].values()
        # update() adds all other flags to the first.
        is_final = len(flags) == len(scaler._per_optimizer_states) == 1
        parts[tracked] = tracked.as_part([snapshot(flag, is_final) for flag in flags], known)
    return parts


def _update(scaler: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if job.capture:
        yield from _captured(job.capture)
        return
    if not scaler._enabled or "update" in _inside or state.inside_engine:
        return
    _inside.add("update")
    try:
        with OPTIMIZER:
            scale, parts = snapshot(scaler._scale), _parts_of_update(scaler)
            yield
            if not parts:
                return
            job.work_begins()
            state.publish(parts, (scale, snapshot(scaler._scale)))
    finally:
        _inside.discard("update")
    if job.step <= 2:
        job.configure(loss_scale="dynamic", growth_interval=scaler._growth_interval)
    state.update_ends(parts)


# The methods that subclasses replace.
METHODS = {"scale": Probe(_scale), "unscale_": Probe(_unscale), "update": Probe(_update)}


def scaler_made(scaler: Any, /, *args: Any, **kwargs: Any) -> None:
    """A subclass may be defined at any time, so its own methods are probed when it is first used."""
    base = sys.modules[compat.GRAD_SCALER].GradScaler
    for kind in type(scaler).__mro__:
        if issubclass(kind, base) and kind is not base and kind not in _probed_classes:
            _probed_classes.add(kind)
            for name in METHODS.keys() & vars(kind).keys():
                patching.patch_method(kind, name, METHODS[name], f"GradScaler.{name}")
