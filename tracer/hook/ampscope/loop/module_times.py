"""A range for each module, in both passes, on a few sampled steps."""

from __future__ import annotations

import bisect
import contextlib
import functools
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import torch

from ..core import compat, forks, native, nvtx
from ..core.containment import shielded
from ..core.job import job
from ..core.own_time import own_time
from . import models

_Maker = TypeVar("_Maker")
# What decides a layer's work, beside its weights. FSDP1 hides those.
_SETTINGS = ("in_features", "out_features", "in_channels", "out_channels", "kernel_size", "stride", "padding")


def is_due() -> bool:
    return job.in_step and job.samples.module_times


class Turns(threading.local, Generic[_Maker]):
    """Autograd numbers its nodes on each thread. These say who made those from each number on."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.step = job.step
        self.numbers = [0]
        self.makers: list[_Maker | None] = [None]

    def give_to(self, maker: _Maker | None) -> _Maker | None:
        """Returns the one that had the turn."""
        if self.step != job.step:
            self.reset()
        self.numbers.append(torch.autograd._get_sequence_nr())
        self.makers.append(maker)
        return self.makers[-2]

    def maker_of(self, node: Any) -> _Maker | None:
        return (
            self.makers[bisect.bisect_right(self.numbers, node._sequence_nr()) - 1]
            if self.step == job.step
            else None
        )


_turns: Turns[str] = Turns()
forks.reset_in_children(_turns)
# Each gets every node of a backward pass that is timed, and the stack that undoes its hooks.
at_node: list[Callable[[Any, contextlib.ExitStack], None]] = []


# By id. They are worked out in warm-up, which keeps that time out of the sampled steps.
_builds: dict[int, int] = {}


def _build_of(module: Any) -> int:
    """A digest of its weights' and parts' shapes. It calls no code of the job's, which may wait for a GPU."""
    if id(module) not in _builds:
        _builds[id(module)] = 0  # In case it holds itself.
        weakref.finalize(module, _builds.pop, id(module), None).atexit = False
        weights = [
            # ZeRO 3 keeps a weight's shape beside it, and a lazy weight has none yet.
            (tuple(getattr(each, "ds_shape", None) or each.shape), each.requires_grad)
            for each in module._parameters.values()
            if each is not None and not torch.nn.parameter.is_lazy(each)
        ]
        parts = [_build_of(part) for part in module._modules.values() if part is not None]
        settings = [value for name in _SETTINGS if isinstance(value := vars(module).get(name), (int, tuple))]
        _builds[id(module)] = zlib.crc32(
            repr(
                (weights, parts, settings) if weights or parts else (type(module).__name__, settings)
            ).encode()
        )
    return _builds[id(module)]


def _label_of(module: Any, inputs: tuple[Any, ...], compiled: bool, outermost: bool) -> str | None:
    """None for a whole model, whose parts have ranges of their own, and for a helper that no model holds."""
    if not isinstance(module, torch.nn.Module):
        return nvtx.text("module", name=module.__name__)
    facts, build = models.facts_of(module), _build_of(module)
    if facts.is_whole and not compiled and (module._modules or not outermost):
        return None
    tensors = [
        (each.shape, each.requires_grad)
        for each in inputs
        if isinstance(each, torch.Tensor) and not each.is_nested
    ]
    return nvtx.text("module", name=facts.name, like=zlib.crc32(repr(tensors).encode(), build))


def label_of_part(module: Any) -> str:
    """For a module inside a compiled graph, whose inputs are not known."""
    return nvtx.text("module", name=models.facts_of(module).name, like=_build_of(module))


@contextlib.contextmanager
def forward(module: Any, inputs: tuple[Any, ...], compiled: bool, outermost: bool) -> Iterator[None]:
    """`module` may also be a compiled function."""
    label = _label_of(module, inputs, compiled, outermost)
    if label is None:
        yield
        return
    outer = _turns.give_to(label)
    span = native.start(label)
    try:
        yield
    finally:
        native.end(span)
        _turns.give_to(outer)


def nodes_behind(roots: list[Any]) -> set[Any]:
    nodes: set[Any] = set()
    waiting = [getattr(root, "grad_fn", None) for root in roots]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            waiting += [following for following, _ in node.next_functions]
    return nodes


class SwitchedRange:
    def __init__(self) -> None:
        self.label: str | None = None
        self.span = 0

    def switch(self, label: str | None, *gradients: object) -> None:
        if label == self.label:
            return
        if self.label:
            native.end(self.span)
        self.label = label
        if label:
            self.span = native.start(label)


def mark_backward(roots: list[Any], cleanup: contextlib.ExitStack) -> None:
    """A module's own backward hooks would add nodes to the graph, and so change the order of its sums."""
    if compat.compiles_autograd():
        return
    current = SwitchedRange()
    cleanup.callback(current.switch, None)
    switch = shielded(current.switch)
    with own_time.measured():
        for node in nodes_behind(roots):
            # A node that only stores a gradient outlives the step, and counts for the module before it.
            if node.next_functions:
                hook = functools.partial(switch, _turns.maker_of(node))
                cleanup.callback(node.register_prehook(hook).remove)
                for watcher in at_node:
                    watcher(node, cleanup)


def _prepare() -> None:
    if job.step == 0:
        for model in models.models():
            _build_of(model)


def install() -> None:
    job.at_step_end.append(_prepare)
