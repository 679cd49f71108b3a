"""Counts one step's FLOPs from the shapes that PyTorch's profiler records.

FlopCounterMode would not do: under any dispatch mode PyTorch picks other kernels, and the weights change.
"""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from . import _forks, _module_times, _patching, _sampling
from ._patching import Watch
from ._steps import job

Shape = tuple[int, ...]
_CONVOLUTION_NODE = "ConvolutionBackward0"
# Where the left matrix is among the arguments.
_PRODUCTS = {
    "aten::mm": 0,
    "aten::bmm": 0,
    "aten::_scaled_mm": 0,
    "aten::_grouped_mm": 0,
    "aten::addmm": 1,
    "aten::baddbmm": 1,
}
# These multiply where the profiler does not see it.
_UNSEEN = (
    "flashattn",
    "flash_attn",
    "fusedattn",
    "flex_attention",
    "xformers",
    "_rnn",
    "_linearbackward",
    "layernormlinear",
    "layernormmlp",
    "fusedlinear",
    "matmul4bit",
    "matmul8bit",
    "compiledfunction",
)


class _Operator(NamedTuple):
    name: str
    shapes: list[Shape]
    sequence: int  # Autograd's number. It is negative where gradients are off.

    inside: list[_Operator]


def _operators(threads: list[list[Any]]) -> Iterator[_Operator]:
    """The outermost ones."""
    for events in threads:
        outermost: list[_Operator] = []
        stack: list[tuple[int, _Operator]] = []
        for event in events:
            if event.kind() == "push":
                operator = _Operator(event.name(), list(map(tuple, event.shapes())), event.sequence_nr(), [])
                (stack[-1][1].inside if stack else outermost).append(operator)
                stack.append((event.handle(), operator))
            elif event.kind() == "pop":
                # An asynchronous collective's range ends on another thread, and so never here.
                while any(handle == event.handle() for handle, _ in stack):
                    stack.pop()
        yield from outermost


def _product(left: Shape, right: Shape) -> float:
    return 2.0 * math.prod(left[-len(right) :]) * right[-1]


def _attention(query: Shape, value: Shape) -> float:
    return 2.0 * math.prod(query[:-1]) * value[-2] * (query[-1] + value[-1])


class Count(NamedTuple):
    total: float
    # The part that grows with the square of a sequence's length.
    attention: float


class _Convolution(NamedTuple):
    gradients: int = 2
    transposed: bool = False


def _has_jagged_tensors() -> bool:
    """Their sizes are symbols, at each of which the profiler would print an error."""
    return bool(getattr(sys.modules.get("torch.nested._internal.nested_tensor"), "_tensor_id_counter", 0))


class Counter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._forward = self._backward = self._attention = 0.0
        self._is_recording = self._is_spoilt = False
        self._batched_products: list[tuple[Shape, float]] = []
        # The profiler has no strides, so a convolution's output is known only from its backward pass.
        self._convolutions: list[tuple[Shape, Shape]] = []
        self._convolution_flops: dict[tuple[Shape, Shape], float] = {}
        self._nodes: dict[int, _Convolution] = {}

    @contextlib.contextmanager
    def counting(self, backward_of: list[Any] | None = None) -> Iterator[None]:
        """Around one pass only, so that the job's own profiler can start between any two."""
        if not self._is_recording and (
            job.has_graphs or _has_jagged_tensors() or torch.autograd._profiler_enabled()
        ):
            self._is_spoilt = True
        if self._is_recording or self._is_spoilt:
            yield
            return
        self._start(backward_of or [])
        try:
            yield
        finally:
            # It stays spoilt if the job's profiler has taken over, or if anything below fails.
            self._is_spoilt = True
            if self._is_recording:
                flops = sum(self._count(each, backward_of is not None) for each in _operators(self.stop()))
                if backward_of is None:
                    self._forward += flops
                else:
                    self._backward += flops
                self._is_spoilt = False

    def _start(self, roots: list[Any]) -> None:
        for node in _module_times.nodes_behind(roots):
            if node.name() == _CONVOLUTION_NODE:
                gradients = sum(following is not None for following, _ in node.next_functions[:2])
                self._nodes[node._sequence_nr()] = _Convolution(gradients, node._saved_transposed)
        profiler = torch._C._profiler
        # Only shapes. Its own count of FLOPs warns of any convolution that it does not understand.
        options = True, False, False, False, False, profiler._ExperimentalConfig()
        torch.autograd._enable_profiler_legacy(profiler.ProfilerConfig(profiler.ProfilerState.CPU, *options))
        self._is_recording = True

    def stop(self) -> list[list[Any]]:
        was_recording, self._is_recording = self._is_recording, False
        return torch.autograd._disable_profiler_legacy() if was_recording else []

    def _count(self, operator: _Operator, in_backward: bool, node: int = -1) -> float:
        name = operator.name
        if any(part in name.lower() for part in _UNSEEN):
            return math.nan
        if name == _CONVOLUTION_NODE:
            node = operator.sequence
        elif in_backward and name.startswith("aten::") and operator.sequence >= 0:
            return 0  # A checkpoint computes it again.
        # DTensor's operator has the whole tensors' shapes, and holds the one that works on this rank's part.
        inside = sum(self._count(each, in_backward, node) for each in operator.inside)
        return inside or self._count_alone(name, operator.shapes, self._nodes.get(node, _Convolution()))

    def _count_alone(self, name: str, shapes: list[Shape], convolution: _Convolution) -> float:
        flops = 0.0
        if name in _PRODUCTS:
            left, right = shapes[_PRODUCTS[name] :][:2]
            flops = _product(left, right)
            if len(left) == len(right) == 3:
                self._batched_products.append(((*left[1:], right[2]), flops))
        elif name.startswith("aten::_scaled_dot_product_") and not name.endswith("_math"):
            is_backward = name.endswith("backward")
            flops = 2 * _attention(shapes[1], shapes[3]) if is_backward else _attention(shapes[0], shapes[2])
            self._attention += flops
        elif name == "aten::convolution":
            self._convolutions.append((shapes[0], shapes[1]))
        elif name == "aten::convolution_backward":
            output, source, weight = shapes[:3]
            places = source[0] * math.prod((source if convolution.transposed else output)[2:])
            forward = self._convolution_flops[source, weight] = 2.0 * places * math.prod(weight)
            flops = convolution.gradients * forward
        return flops

    def take(self, lengths: set[int]) -> Count | None:
        """None if any part of the step could not be counted. `lengths` are those of its sequences."""
        forward = self._forward + sum(
            self._convolution_flops.get(each, math.nan) for each in self._convolutions
        )
        by_hand = [
            flops for sizes, flops in self._batched_products if any(sizes.count(each) > 1 for each in lengths)
        ]
        count = Count(forward + self._backward, self._attention + sum(by_hand))
        # A product has two gradients at most. More mean that some of the forward pass ran outside any module.
        is_whole = (
            forward > 0 and self._backward <= 2.02 * forward and not (self._is_spoilt or job.has_graphs)
        )
        self.reset()
        return count if is_whole else None


def is_due() -> bool:
    return _sampling.counts_flops(job.step) and job.trains


counter = Counter()
_forks.reset_in_children(counter)


def _give_way(*args: Any, **kwargs: Any) -> Watch:
    """A thread can have only one profiler, and the job may start its own inside a module."""
    if threading.get_ident() == job.thread and not job.in_backward:
        counter.stop()
    yield


def install() -> None:
    job.at_replay.append(counter.reset)
    for name in ("_prepare_profiler", "_enable_profiler"):
        _patching.watch(torch.autograd.profiler, name, _give_way)
    _patching.when_imported(
        "torch.autograd.profiler_legacy",
        lambda legacy: _patching.watch(legacy, "_enable_profiler_legacy", _give_way),
    )
