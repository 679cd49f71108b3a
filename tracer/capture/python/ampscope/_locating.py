"""Finds where a step's first non-finite value arose, for --locate-overflow.

Every tensor that enters or leaves a module, and every result of the backward pass, is reduced to its least
and greatest element, in the order of execution. The values are read after the update, without waiting.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
import os
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from . import _exponents, _forks, _models, _nvtx, _origins, _patching
from ._origins import Place, Reading
from ._patching import Watch
from ._readback import can_read, is_plain
from ._steps import job

enabled = os.environ.get("AMPSCOPE_LOCATE_OVERFLOW") == "1"

_MOST_READINGS = 200_000
_MOST_EARLY_CALLS = 8
_MOST_HISTOGRAMS = 4096
# These only rearrange the gradient that they are given.
_REARRANGING = {
    f"{op}Backward0"
    for op in ("T", "Transpose", "View", "UnsafeView", "Permute", "Squeeze", "Unsqueeze", "Clone", "Alias")
}


class _Region(NamedTuple):
    name: str
    compiled: bool = False


_LOSS = _Region("(loss)")
_INPUT = _Region("(input)")
_BETWEEN = _Region("(between modules)")


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, (list, tuple)):
        return value
    if isinstance(value, (dict, collections.UserDict)):
        return value.values()
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return vars(value).values() if isinstance(value, types.SimpleNamespace) else ()


def _tensors_in(value: Any, depth: int = 4) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif depth > 0:
        for each in _members(value):
            yield from _tensors_in(each, depth - 1)


def _measurable_part(tensor: Any) -> Any:
    """The tensor, or this rank's shard of a DTensor. None if there is nothing to measure."""
    if tensor is None or not tensor.is_floating_point() or tensor.element_size() < 2:
        return None
    local = getattr(tensor, "_local_tensor", tensor)
    if not is_plain(local):
        message = "processes have sparse, subclassed or torch.func tensors"
        _nvtx.note("tensors_not_measured", f"{message}, in which overflows cannot be located", once=True)
        return None
    return local if can_read(local) and local.numel() > 0 else None


def _extremes(tensor: Any) -> list[Any]:
    """Both are NaN if any element is."""
    return [extreme.float() for extreme in torch.aminmax(tensor.detach())]


def check_gradients(weights: list[Any]) -> list[Any]:
    """found_inf, for an optimizer that has no scaler to compute it."""
    by_device: dict[Any, list[Any]] = {}
    for weight in weights:
        if (gradient := _measurable_part(weight.grad)) is not None:
            by_device.setdefault(weight.device, []).extend(_extremes(gradient))
    return [torch.stack(values).isfinite().all().logical_not().float() for values in by_device.values()]


class _Stack(threading.local):
    def __init__(self) -> None:
        self.regions: list[_Region] = []


class Locator:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._stack = _Stack()
        self._judge = _origins.Judge()
        self._readings: list[tuple[Place, list[Any]]] = []
        # Those of the last few calls before the step began, such as a frozen encoder's.
        self._early: collections.deque[list[tuple[Place, list[Any]]]]
        self._early = collections.deque(maxlen=_MOST_EARLY_CALLS)
        self._calls = 0
        self._trained: set[str] = set()
        self._measured: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._has_loss = False
        self._histograms: list[tuple[str, str, Any]] = []

    def wants(self, name: str, outermost: bool) -> bool:
        """Every call but the validation of a model that is being trained."""
        if not outermost:
            return job.in_backward or bool(self._stack.regions)
        if job.in_step and torch.is_grad_enabled():
            self._trained.add(name)
        elif name in self._trained:
            return False
        self._calls += 1
        if not job.in_step:
            self._early.append([])
        return True

    def batch_begins(self) -> None:
        self._early.clear()

    def _current_readings(self) -> list[tuple[Place, list[Any]]] | None:
        if not job.in_step:
            return self._early[-1] if self._early else None
        while self._early:
            self._readings += self._early.popleft()
        return self._readings

    def _measure(self, tensor: Any, region: _Region, kind: str, op: str = "", shares: bool = False) -> None:
        readings = self._current_readings()
        if readings is None or torch._C._get_tracing_state() or (local := _measurable_part(tensor)) is None:
            return
        if len(readings) >= _MOST_READINGS:
            message = f"processes had over {_MOST_READINGS} tensors in a step, and the rest went unchecked"
            _nvtx.note("tensors_not_measured", message, once=True)
            return
        # A selective checkpoint would save our results, and hand them to the job's operations in recomputing.
        with torch._C._DisableTorchDispatch():
            values = _extremes(local)
            if shares:
                size = local.detach().abs()
                values += [(size == 0).sum().float(), (size < torch.finfo(size.dtype).tiny).sum().float()]
            if kind in ("output", "output_gradient") and self._wants_histogram():
                counts = _exponents.histogram(local, torch.maximum(-values[0], values[1]))
                self._histograms.append((region.name, "backward" if shares else "forward", counts))
        place = Place(
            module=region.name,
            compiled=region.compiled,
            kind=kind,
            op=op,
            dtype=_models.dtype_name(tensor.dtype),
            micro_batch=job.backwards - job.in_backward,
            call=self._calls,
            differentiable=tensor.requires_grad,
            elements=local.numel(),
        )
        readings.append((place, values))

    def _wants_histogram(self) -> bool:
        is_first_pass = job.backwards == job.in_backward
        return job.is_deeply_sampled and is_first_pass and len(self._histograms) < _MOST_HISTOGRAMS

    def _measure_once(self, tensor: Any, region: _Region, kind: str) -> bool:
        """False for a tensor that is as it was when it was last measured."""
        if job.in_backward or tensor.is_inference():
            return False
        known, version = self._measured.get(id(tensor)), tensor._version
        if known and known[0]() is tensor and known[1] == version:
            return False
        if len(self._measured) < _MOST_READINGS:
            self._measured[id(tensor)] = weakref.ref(tensor), version
        self._measure(tensor, region, kind)
        return True

    def _claim(self, tensor: Any, region: _Region) -> None:
        """Gives the region every node behind the tensor that no other region has made."""
        pending = [tensor.grad_fn]
        while pending:
            node = pending.pop()
            if node is None:
                continue
            op = node.name()
            if op.endswith("AccumulateGrad"):
                self._hook_weight(node.variable, region)
            elif "ampscope" not in node.metadata:
                node.metadata["ampscope"] = True
                if op not in _REARRANGING:
                    node.register_hook(_patching.shielded(functools.partial(self._node_ran, region, op)))
                pending.extend(following for following, _ in node.next_functions)

    def _node_ran(self, region: _Region, op: str, results: Any, _given: Any) -> None:
        for gradient in results:
            self._measure(gradient, region, "gradient", op)

    def _hook_weight(self, weight: Any, region: _Region) -> None:
        """This hook runs before DDP's, and so sees the rank's own gradient."""
        if not isinstance(weight, torch.nn.Parameter):
            return
        hooks = weight._post_accumulate_grad_hooks
        if hooks and any(getattr(hook, "locates_overflows", False) for hook in hooks.values()):
            return

        def accumulated(weight: Any) -> None:
            self._measure(weight.grad, region, "weight_gradient", "AccumulateGrad")

        # The hook carries the mark, because swap_tensors() refuses a weight that has a weak reference.
        hook: Any = _patching.shielded(accumulated)
        hook.locates_overflows = True
        weight.register_post_accumulate_grad_hook(hook)

    def watch_region(self, name: str, compiled: bool, inputs: Any) -> Watch:
        regions, region = self._stack.regions, _Region(name, compiled)
        for tensor in _tensors_in(inputs):
            maker = regions[-1] if regions else _BETWEEN if tensor.grad_fn else _INPUT
            self._claim(tensor, maker)
            self._measure_once(tensor, maker, "input")
        regions.append(region)
        try:
            outputs = yield
        finally:
            regions.pop()
        for tensor in _tensors_in(outputs):
            self._claim(tensor, region)
            if self._measure_once(tensor, region, "output") and job.is_sampled and tensor.grad_fn:
                arrived = functools.partial(self._output_gradient_arrived, region)
                tensor.register_hook(_patching.shielded(arrived))

    def _output_gradient_arrived(self, region: _Region, gradient: Any) -> None:
        self._measure(gradient, region, "output_gradient", shares=True)

    def loss_found(self, loss: Any) -> None:
        self._has_loss = True
        for tensor in _tensors_in(loss):
            self._measure(tensor, _LOSS, "loss")

    def backward_begins(self, roots: list[Any]) -> None:
        if not self._has_loss:
            self.loss_found(roots)
        self._has_loss = False
        # A compiled function may run the backward pass itself, of a graph that it made.
        inside = self._stack.regions
        for root in _tensors_in(roots):
            self._claim(root, inside[-1] if inside and inside[-1].compiled else _LOSS)

    def update_ends(self, scaler: int) -> None:
        readings, self._readings, self._measured = self._readings, [], {}
        histograms, self._histograms = self._histograms, []
        update, sampled, was_finite = (
            _origins.Update(job.step, job.attempt or None, scaler),
            job.is_sampled,
            False,
        )

        def judge(values: list[float | None]) -> None:
            nonlocal was_finite
            numbers = (math.nan if value is None else value for value in values)
            read = [Reading(place, *(next(numbers) for _ in scalars)) for place, scalars in readings]
            was_finite = self._judge.report(read, update, sampled)

        def report_histograms(values: list[float | None]) -> None:
            for place, (module, direction, _) in enumerate(histograms if was_finite else ()):
                own = values[place * _exponents.LENGTH : (place + 1) * _exponents.LENGTH]
                _exponents.report(update.step, module, direction, own)

        job.readback.request([scalar for _, scalars in readings for scalar in scalars], judge)
        histograms = [each for each in histograms if each[2].device == histograms[-1][2].device]
        if histograms:
            job.readback.request_elements(torch.cat([counts for *_, counts in histograms]), report_histograms)


locator = Locator()
_forks.reset_in_children(locator)
