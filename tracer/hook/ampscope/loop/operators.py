"""Writes down one step's operators with their shapes, from which the analyzers count its FLOPs.

FlopCounterMode would not do: under any dispatch mode PyTorch picks other kernels, and the weights change.
"""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..core import forks, nvtx
from ..core.job import job
from . import module_times

Shape = tuple[int, ...]
_CONVOLUTION_NODE = "ConvolutionBackward0"
# A text of NVTX's holds 64 KiB.
_ROWS_IN_A_MARK = 100


class _Event(NamedTuple):
    name: str
    shapes: tuple[Shape, ...]
    sequence: int  # Autograd's number. It is negative where gradients are off.
    inside: list[_Event]


class _Row(NamedTuple):
    pass_: str
    within: int | None
    shapes: tuple[Shape, ...]
    values: tuple[object, ...]
    name: str

    def text(self, count: int) -> str:
        shapes = "|".join("x".join(map(str, shape)) for shape in self.shapes)
        within = "" if self.within is None else self.within
        return f"{self.pass_};{count};{within};{shapes};{'|'.join(map(str, self.values))};{self.name:.200}"


class _Convolution(NamedTuple):
    """The arguments that are no tensors, which the profiler does not record."""

    forward: tuple[object, ...]
    backward: tuple[object, ...]


def _convolution_of(node: Any) -> _Convolution:
    geometry = [list(sizes) for sizes in (node._saved_stride, node._saved_padding, node._saved_dilation)]
    wanted = [following is not None for following, _ in node.next_functions[:2]]
    settings = *geometry, node._saved_transposed
    return _Convolution(("", "", "", *settings), ("", "", "", "", *settings, "", "", [*wanted, False]))


def _outermost_events(threads: list[list[Any]]) -> Iterator[_Event]:
    for events in threads:
        outermost: list[_Event] = []
        stack: list[tuple[int, _Event]] = []
        for event in events:
            if event.kind() == "push":
                own = _Event(event.name(), tuple(map(tuple, event.shapes())), event.sequence_nr(), [])
                (stack[-1][1].inside if stack else outermost).append(own)
                stack.append((event.handle(), own))
            elif event.kind() == "pop":
                # An asynchronous collective's range ends on another thread, and so never here.
                while any(handle == event.handle() for handle, _ in stack):
                    stack.pop()
        yield from outermost


def _has_jagged_tensors() -> bool:
    """Their sizes are symbols, at each of which the profiler would print an error."""
    return bool(getattr(sys.modules.get("torch.nested._internal.nested_tensor"), "_tensor_id_counter", 0))


class Counter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._is_recording = self._is_spoilt = False
        self._passes: list[tuple[str, list[_Event]]] = []
        self._indices: dict[_Row, int] = {}
        self._counts: collections.Counter[int] = collections.Counter()
        # By autograd's number, and for one without gradients by the shapes of its input and its weight.
        self._convolutions: dict[object, _Convolution] = {}

    def add_batch(self, shape: Iterable[int], is_tokens: bool) -> None:
        self._add(_Row("input", None, (tuple(shape),), (), "tokens" if is_tokens else "batch"))

    @contextlib.contextmanager
    def counting(self, pass_: str, roots: list[Any] | None = None) -> Iterator[None]:
        """Around one pass only, so that the job's own profiler can start between any two."""
        if not self._is_recording and (
            job.has_graphs or _has_jagged_tensors() or torch.autograd._profiler_enabled()
        ):
            self._is_spoilt = True
        if self._is_recording or self._is_spoilt:
            yield
            return
        self._start(roots or [])
        try:
            yield
        finally:
            # It stays spoilt if the job's profiler has taken over, or if anything below fails.
            self._is_spoilt = True
            if self._is_recording:
                self._passes.append((pass_, list(_outermost_events(self.stop()))))
                self._is_spoilt = False

    def _start(self, roots: list[Any]) -> None:
        for node in module_times.nodes_behind(roots):
            if node.name() == _CONVOLUTION_NODE:
                self._convolutions[node._sequence_nr()] = _convolution_of(node)
        profiler = torch._C._profiler
        # Only shapes. Its own count of FLOPs warns of any convolution that it does not understand.
        options = True, False, False, False, False, profiler._ExperimentalConfig()
        torch.autograd._enable_profiler_legacy(profiler.ProfilerConfig(profiler.ProfilerState.CPU, *options))
        self._is_recording = True

    def stop(self) -> list[list[Any]]:
        was_recording, self._is_recording = self._is_recording, False
        return torch.autograd._disable_profiler_legacy() if was_recording else []

    def _add(self, row: _Row) -> int:
        index = self._indices.setdefault(row, len(self._indices))
        self._counts[index] += 1
        return index

    def _values_of(self, event: _Event, node: int) -> tuple[object, ...]:
        known = self._convolutions
        if event.name == "aten::convolution_backward" and node in known:
            known[event.shapes[1:3]] = known[node]
            return tuple(map(str, known[node].backward))
        if event.name != "aten::convolution":
            return ()
        own = known.get(event.sequence) or known.get(event.shapes[:2])
        return tuple(map(str, own.forward)) if own else ()

    def _add_event(self, event: _Event, pass_: str, within: int | None = None, node: int = -1) -> None:
        """Of PyTorch's operators, only those of two matrices can multiply. The others are known by name."""
        is_pytorchs = event.name.startswith("aten::")
        if event.name == _CONVOLUTION_NODE:
            node = event.sequence
        elif pass_ == "backward" and is_pytorchs and event.sequence >= 0:
            pass_ = "recomputed"
        if is_pytorchs and sum(len(shape) > 1 for shape in event.shapes) > 1:
            within = self._add(_Row(pass_, within, event.shapes, self._values_of(event, node), event.name))
        elif not is_pytorchs or "rnn" in event.name:
            self._add(_Row(pass_, None, (), (), event.name))
        for each in event.inside:
            self._add_event(each, pass_, within, node)

    def step_ends(self) -> None:
        if not job.samples.operators:
            return
        try:
            if not (self._is_spoilt or job.has_graphs):
                self._publish()
            elif _has_jagged_tensors():
                nvtx.note("flops_not_counted", "processes have no count of FLOPs: they use jagged tensors")
        finally:
            self.reset()

    def _publish(self) -> None:
        # A convolution's settings are known from its backward pass.
        for pass_, events in reversed(self._passes):
            for event in events:
                self._add_event(event, pass_)
        rows = [(str(index), row.text(self._counts[index])) for row, index in self._indices.items()]
        for first in range(0, len(rows), _ROWS_IN_A_MARK):
            text = nvtx.text("operators", **dict(rows[first : first + _ROWS_IN_A_MARK]))
            job.introduce(f"operators {first}", text)


counter = Counter()
forks.reset_in_children(counter)


def give_way(*args: Any, **kwargs: Any) -> None:
    """A thread can have only one profiler, and the job may start its own inside a module."""
    if threading.get_ident() == job.thread and not job.in_backward:
        counter.stop()


def install() -> None:
    job.at_step_end.append(counter.step_ends)
    job.at_replay.append(counter.reset)
