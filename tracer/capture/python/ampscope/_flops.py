"""Counts one step's FLOPs from the shapes that PyTorch's profiler records.

FlopCounterMode would not do: under any dispatch mode PyTorch picks other kernels, and the weights change.
"""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from . import _forks, _module_times
from ._steps import job

Shape = tuple[int, ...]
_COUNTED_STEP = 1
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
    own_count: float
    inside: list[_Operator]


def _operators(threads: list[list[Any]]) -> Iterator[_Operator]:
    """The outermost ones."""
    for events in threads:
        outermost: list[_Operator] = []
        stack: list[tuple[int, _Operator]] = []
        for event in events:
            if event.kind() == "push":
                operator = _Operator(
                    event.name(), list(map(tuple, event.shapes())), event.sequence_nr(), event.flops(), []
                )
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


class Counter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._flops = 0.0
        self._saw_forward = self._is_recording = False
        # The profiler has no strides, so a convolution's output is known only from its backward pass.
        self._convolutions: list[tuple[Shape, Shape, float]] = []
        self._convolution_flops: dict[tuple[Shape, Shape], float] = {}
        self._gradients_of_node: dict[int, int] = collections.defaultdict(lambda: 2)

    @contextlib.contextmanager
    def counting(self, backward_of: list[Any] | None = None) -> Iterator[None]:
        """Around one pass only, so that the job's own profiler can start between any two."""
        if self._is_recording or job.has_graphs or torch.autograd._profiler_enabled():
            self._flops += 0 if self._is_recording else math.nan
            yield
            return
        for node in _module_times.nodes_behind(backward_of or []):
            if node.name() == _CONVOLUTION_NODE:
                self._gradients_of_node[node._sequence_nr()] = sum(
                    following is not None for following, _ in node.next_functions[:2]
                )
        profiler = torch._C._profiler
        torch.autograd._enable_profiler_legacy(
            profiler.ProfilerConfig(
                profiler.ProfilerState.CPU, True, False, False, True, False, profiler._ExperimentalConfig()
            )
        )
        self._is_recording = True
        try:
            yield
        finally:
            self._is_recording = False
            so_far, self._flops = self._flops, math.nan
            events = torch.autograd._disable_profiler_legacy()
            self._saw_forward = self._saw_forward or backward_of is None
            self._flops = so_far + sum(
                self._count(each, backward_of is not None) for each in _operators(events)
            )

    def _count(self, operator: _Operator, in_backward: bool, node: int = -1, own_count: float = 0) -> float:
        name, shapes = operator.name, operator.shapes
        if any(part in name.lower() for part in _UNSEEN):
            return math.nan
        if name == _CONVOLUTION_NODE:
            node = operator.sequence
        elif in_backward and name.startswith("aten::") and operator.sequence >= 0:
            return 0  # A checkpoint computes it again.
        inside = sum(self._count(each, in_backward, node, operator.own_count) for each in operator.inside)
        # DTensor's operator has the whole tensors' shapes, and holds the one that works on this rank's part.
        if inside:
            return inside
        if name in _PRODUCTS:
            return _product(*shapes[_PRODUCTS[name] :][:2])
        if name.startswith("aten::_scaled_dot_product_") and not name.endswith("_math"):
            return (
                2 * _attention(shapes[1], shapes[3])
                if name.endswith("backward")
                else _attention(shapes[0], shapes[2])
            )
        if name == "aten::convolution":
            self._convolutions.append((shapes[0], shapes[1], own_count))
        if name != "aten::convolution_backward":
            return 0
        output, source, weight = shapes[:3]
        # A transposed convolution slides over its input, and any other over its output.
        forward = 2.0 * source[0] * min(math.prod(output[2:]), math.prod(source[2:])) * math.prod(weight)
        self._convolution_flops[source, weight] = forward
        return self._gradients_of_node[node] * forward

    def take(self) -> float | None:
        """None if any part of the step could not be counted."""
        flops = self._flops + sum(
            own or self._convolution_flops.get((source, weight), math.nan)
            for source, weight, own in self._convolutions
        )
        is_whole = self._saw_forward and not job.has_graphs and flops > 0
        self.reset()
        return flops if is_whole else None


def is_due() -> bool:
    return job.step == _COUNTED_STEP and job.trains


counter = Counter()
_forks.reset_in_children(counter)
