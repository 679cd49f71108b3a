"""Finds where a step's first non-finite value arose, for --locate-overflow.

Every tensor that enters or leaves a module, and every result of the backward pass, is reduced to its least
and greatest element, in the order of execution. The values are read after the update, without waiting.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
import operator
import os
import threading
import types
import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple

import torch

from ..core import compat, forks, nvtx
from ..core.containment import shielded
from ..core.job import job
from ..core.readback import Values, stored_in
from ..loop import models
from . import exponents, extremes, origins
from .origins import Place, Reading

enabled = os.environ.get("AMPSCOPE_LOCATE_OVERFLOW") == "1"

_MOST_READINGS = 200_000
_MOST_EARLY_CALLS = 8
_MOST_HISTOGRAMS = 4096
# These only rearrange the gradient that they are given.
_REARRANGING = {
    f"{op}Backward0"
    for op in (
        *("T", "Transpose", "View", "UnsafeView", "ReshapeAlias", "Permute", "Unsqueeze", "Clone", "Alias"),
        *("Squeeze", "Select", "Slice", "Split", "SplitWithSizes", "Unbind"),
    )
} | {"SqueezeBackward1"}
_SIMPLE = frozenset((type(None), bool, int, float, str))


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
        return stored_in(value).values()
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return vars(value).values() if isinstance(value, types.SimpleNamespace) else ()


def tensors_among(values: Iterable[Any], depth: int = 4) -> list[Any]:
    found = []
    for each in values:
        if type(each) is torch.Tensor:
            found.append(each)
        elif type(each) in _SIMPLE or isinstance(each, torch.nn.Module):
            continue
        elif isinstance(each, torch.Tensor):
            found.append(each)
        elif depth > 0:
            found += tensors_among(_members(each), depth - 1)
    return found


# A region, a kind and an operation.
_Site = tuple[_Region, str, str]
# A micro-batch and a call.
_Pass = tuple[int, int]
# Also a type, whether it is differentiable, the number of elements, and the values. They are plain tuples
# until they are needed, which in most steps they are not.
_Raw = tuple[_Site, _Pass, Any, bool, int, Sequence[Any]]
_VALUES = operator.itemgetter(-1)


def _interpret(raw: list[_Raw], values: Values) -> list[Reading]:
    numbers = (math.nan if value is None else value for value in values)
    readings = []
    for (region, kind, op), (micro_batch, call), dtype, differentiable, elements, scalars in raw:
        place = Place(
            *region, kind, op, models.dtype_name(dtype), micro_batch, call, differentiable, elements
        )
        readings.append(Reading(place, *itertools.islice(numbers, len(scalars))))
    return readings


def _compiles_autograd() -> bool:
    """Whether compiled autograd is on. Our hooks would change the graph that it captures."""
    if compiles := compat.compiles_autograd():
        message = "processes compile their backward pass, in which overflows cannot be located"
        nvtx.note("tensors_not_measured", message, once=True)
    return compiles


class _Stack(threading.local):
    def __init__(self) -> None:
        self.regions: list[_Region] = []


class Locator:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.trained: set[str] = set()
        self._stack = _Stack()
        self._node_hook = functools.lru_cache(_MOST_READINGS)(self._make_node_hook)
        self._judge = origins.Judge()
        self._readings: list[_Raw] = []
        # Those of the last few calls before the step began, such as a frozen encoder's.
        self._early: collections.deque[list[_Raw]] = collections.deque(maxlen=_MOST_EARLY_CALLS)
        # Where readings go now, if anywhere.
        self._target: list[_Raw] | None = None
        self._calls = self._micro_batch = 0
        self._measured: dict[int, tuple[Callable[[], Any], int]] = {}
        self._has_loss = self._backward_was_compiled = False
        self._histograms: list[tuple[str, str, Any]] = []

    def wants(self, name: str, outermost: bool) -> bool:
        """Every call but the validation of a model that is being trained."""
        if not outermost:
            return job.in_backward or bool(self._stack.regions)
        if job.in_step and torch.is_grad_enabled():
            self.trained.add(name)
        elif name in self.trained:
            return False
        self._note_place(is_new_call=True)
        return True

    def _note_place(self, *, is_new_call: bool = False, backward_begins: bool = False) -> None:
        self._micro_batch = job.backwards - (job.in_backward or backward_begins)
        self._calls += is_new_call
        if job.in_step:
            while self._early:
                self._readings += self._early.popleft()
            self._target = self._readings
        else:
            if is_new_call:
                self._early.append([])
            self._target = self._early[-1] if self._early else None

    def batch_begins(self) -> None:
        self._early.clear()

    @shielded
    def measure(self, site: _Site, tensor: Any) -> None:
        readings, (region, kind, _) = self._target, site
        if readings is None or tensor is None or torch._C._get_tracing_state():
            return
        if len(readings) >= _MOST_READINGS:
            message = f"processes had over {_MOST_READINGS} tensors in a step, and the rest went unchecked"
            nvtx.note("tensors_not_measured", message, once=True)
            return
        if (local := extremes.measurable_part(tensor)) is None:
            return
        values = extremes.bounds_of(local)
        if job.samples.values and kind in ("output", "output_gradient"):
            values = self._look_closer(local, region, kind == "output_gradient", values)
        pass_ = self._micro_batch, self._calls
        readings.append((site, pass_, tensor.dtype, tensor.requires_grad, local.numel(), values))

    def _look_closer(self, local: Any, region: _Region, is_gradient: bool, values: Any) -> Sequence[Any]:
        """Adds to a gradient's values how many of its elements are zero, and how many are not normal."""
        with torch._C._DisableTorchDispatch():
            size = local.detach().abs()
            if job.samples.each_weight and not self._micro_batch and len(self._histograms) < _MOST_HISTOGRAMS:
                counts = exponents.histogram(local, size.max().float())
                self._histograms.append((region.name, "backward" if is_gradient else "forward", counts))
            if not is_gradient:
                return list(values)
            return [*values, (size == 0).sum(), (size < torch.finfo(size.dtype).tiny).sum()]

    def _meet(self, tensor: Any, region: _Region, kind: str) -> bool:
        """Claims and measures a tensor of the forward pass. False if it was not measured."""
        known = self._measured.get(id(tensor))
        # Most inputs are the output of the module before.
        if known and known[0]() is tensor and known[1] == tensor._version:
            return False
        if job.in_backward or tensor.is_inference():
            self._claim(tensor, region)
            return False
        if len(self._measured) < _MOST_READINGS:
            self._measured[id(tensor)] = weakref.ref(tensor), tensor._version
        self._claim(tensor, region)
        self.measure((region, kind, ""), tensor)
        return True

    def _claim(self, tensor: Any, region: _Region) -> None:
        """Gives the region every node behind the tensor that no other region has made."""
        if tensor.grad_fn is not None and _compiles_autograd():
            return
        pending = [(tensor.grad_fn, 0)]
        for node, _ in pending:
            if type(node).__name__ in _REARRANGING:
                pending += node.next_functions
            elif node is not None and "ampscope" not in (metadata := node.metadata):
                metadata["ampscope"] = True
                op = node.name()
                if op.endswith("AccumulateGrad"):
                    self._hook_weight(node.variable, region)
                else:
                    node.register_hook(self._node_hook(region, op))
                    pending += node.next_functions

    def _make_node_hook(self, region: _Region, op: str) -> Callable[[Any, Any], None]:
        site = region, "gradient", op

        def measure_results(results: Any, _given: Any) -> None:
            for result in results:
                self.measure(site, result)

        return shielded(measure_results)

    def _hook_weight(self, weight: Any, region: _Region) -> None:
        """This hook runs before DDP's, and so sees the rank's own gradient."""
        if not isinstance(weight, torch.nn.Parameter):
            return
        hooks = weight._post_accumulate_grad_hooks
        if hooks and any(getattr(hook, "locates_overflows", False) for hook in hooks.values()):
            return

        site = region, "weight_gradient", "AccumulateGrad"
        hook: Any = shielded(lambda weight: self.measure(site, weight.grad))
        # The hook carries the mark, because swap_tensors() refuses a weight that has a weak reference.
        hook.locates_overflows = True
        weight.register_post_accumulate_grad_hook(hook)

    def watch_region(
        self, name: str, compiled: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Generator[None, Any, Any]:
        """Returns the call's result."""
        region, regions = _Region(name, compiled), self._stack.regions
        outer = regions[-1] if regions else None
        regions.append(region)
        try:
            for tensor in tensors_among((*args, *kwargs.values()), 2):
                self._meet(tensor, outer or (_BETWEEN if tensor.grad_fn else _INPUT), "input")
            outputs = yield
        finally:
            regions.pop()
        for tensor in tensors_among((outputs,)):
            is_new = self._meet(tensor, region, "output")
            if is_new and job.samples.values and tensor.grad_fn and not self._backward_was_compiled:
                tensor.register_hook(functools.partial(self.measure, (region, "output_gradient", "")))
        return outputs

    def loss_found(self, loss: Any) -> None:
        self._has_loss = True
        self._note_place()
        self._measure_loss(loss)

    def _measure_loss(self, loss: Any) -> None:
        for tensor in tensors_among((loss,)):
            self.measure((_LOSS, "loss", ""), tensor)

    def backward_begins(self, roots: list[Any]) -> None:
        self._note_place(backward_begins=True)
        self._backward_was_compiled |= _compiles_autograd()
        for root in roots:
            if not self._has_loss:
                self._measure_loss(root)
            self._claim_root(root)
        self._has_loss = False

    def _claim_root(self, root: Any) -> None:
        # A compiled function may run the backward pass itself, of a graph that it made.
        inside = self._stack.regions
        for tensor in tensors_among((root,)):
            self._claim(tensor, inside[-1] if inside and inside[-1].compiled else _LOSS)

    def update_ends(self, scaler: int) -> None:
        readings, self._readings, self._measured = self._readings, [], {}
        histograms, self._histograms = self._histograms, []
        self._target = None
        update = origins.Update(job.step, job.attempt or None, scaler)
        sampled, was_finite = job.samples.values, False

        def judge(values: Values) -> None:
            nonlocal was_finite
            if sampled or None in values or not math.isfinite(sum(filter(None, values))):
                was_finite = self._judge.report(_interpret(readings, values), update, sampled)

        def report_histograms(values: Values) -> None:
            for place, (module, direction, _) in enumerate(histograms if was_finite else ()):
                own = values[place * exponents.LENGTH : (place + 1) * exponents.LENGTH]
                exponents.report(update.step, module, direction, own)

        extremes.read(list(itertools.chain.from_iterable(map(_VALUES, readings))), judge)
        histograms = [each for each in histograms if each[2].device == histograms[-1][2].device]
        if histograms:
            job.readback.request_elements(torch.cat([counts for *_, counts in histograms]), report_histograms)


locator = Locator()
forks.reset_in_children(locator)
