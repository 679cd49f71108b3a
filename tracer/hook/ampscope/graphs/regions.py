"""On the steps that time modules, a range for each compiled graph, and for the modules inside it."""

from __future__ import annotations

import contextlib
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..core import forks, native, nvtx, patching
from ..core.containment import shielded
from ..core.job import job
from ..core.own_time import own_time
from ..core.probes import Watch
from ..loop import models, module_times
from . import kernels
from .printed import PrintedGraph


class _Call(NamedTuple):
    text: str
    printed: PrintedGraph | None
    # By its place among the arguments, the module of each weight.
    owners: dict[int, str]


class _Thread(threading.local):
    # The graph that is running, and whether its backward pass is.
    running: tuple[_Call, bool] | None = None


class _Modules:
    """The weights' modules in this step. FSDP shows a module's own weights only while it runs."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._by_weight: dict[int, str | None] = {}
        self.labels: dict[str, str] = {}

    def _look_again(self) -> None:
        for model in models.models():
            for module in model.modules():
                facts = models.facts_of(module)
                if facts.is_whole:
                    continue
                self._by_weight.update((id(weight), facts.name) for weight in module._parameters.values())
                if facts.name not in self.labels:
                    self.labels[facts.name] = module_times.label_of_part(module)

    def owners_of(self, arguments: tuple[Any, ...]) -> dict[int, str]:
        weights = {at: id(each) for at, each in enumerate(arguments) if isinstance(each, torch.nn.Parameter)}
        if not self._by_weight.keys() >= set(weights.values()):
            self._look_again()
        return {at: name for at, key in weights.items() if (name := self._by_weight.setdefault(key, None))}


_thread = _Thread()
_calls: module_times.Turns[_Call] = module_times.Turns()
_modules = _Modules()
forks.reset_in_children(_calls)
forks.reset_in_children(_modules)
_launches: weakref.WeakKeyDictionary[PrintedGraph, dict[bool, list[kernels.Launch]]] = (
    weakref.WeakKeyDictionary()
)


@contextlib.contextmanager
def _running(call: _Call, is_backward: bool) -> Iterator[None]:
    outer, _thread.running = _thread.running, (call, is_backward)
    span = native.start(call.text)
    try:
        yield
    finally:
        native.end(span)
        _thread.running = outer


@contextlib.contextmanager
def forward(name: str, printed: PrintedGraph | None, arguments: tuple[Any, ...]) -> Iterator[None]:
    with own_time.measured():
        call = _Call(nvtx.text("region", name=name), printed, _modules.owners_of(arguments))
    outer = _calls.give_to(call)
    try:
        with _running(call, is_backward=False):
            yield
    finally:
        _calls.give_to(outer)


def _mark_backward(node: Any, cleanup: contextlib.ExitStack) -> None:
    call = _calls.maker_of(node)
    if call is None or node.name() != "CompiledFunctionBackward":
        return
    running = cleanup.enter_context(contextlib.ExitStack())

    def begins(*gradients: object) -> None:
        running.enter_context(_running(call, is_backward=True))

    def ends(*gradients: object) -> None:
        running.close()

    cleanup.callback(node.register_prehook(shielded(begins)).remove)
    cleanup.callback(node.register_hook(shielded(ends)).remove)


class _Tracer:
    """Follows the lines of one function of Inductor's. A probe on each kernel would change that code."""

    def __init__(self, labels: dict[int, str | None]) -> None:
        self._labels = labels
        self.range = module_times.SwitchedRange()

    def frame_begins(self, frame: types.FrameType, event: str, _: object) -> Any:
        is_inductors = frame.f_code.co_name == "call" and "extern_kernels" in frame.f_globals
        return self.line_begins if is_inductors else None

    def line_begins(self, frame: types.FrameType, event: str, _: object) -> Any:
        self.range.switch(self._labels.get(frame.f_lineno, self.range.label))
        return self.line_begins


def _traced(source: str, call: _Call, printed: PrintedGraph, is_backward: bool) -> Watch:
    with own_time.measured():
        known = _launches.setdefault(printed, {})
        if is_backward not in known:
            known[is_backward] = kernels.launches_in(source, printed.sources, is_backward)
        modules = kernels.modules_by_line(known[is_backward], call.owners)
        tracer = _Tracer({line: _modules.labels.get(name) for line, name in modules.items()})
    sys.settrace(tracer.frame_begins)
    try:
        yield
    finally:
        sys.settrace(None)
        tracer.range.switch(None)


def inductor_runs(compiled: Any, /, *args: Any, **kwargs: Any) -> Watch | None:
    """A debugger or a coverage tool that traces the job comes first."""
    if not _thread.running or not job.samples.module_times or sys.gettrace():
        return None
    call, is_backward = _thread.running
    source = getattr(compiled, "source_code", None)
    return (
        _traced(source, call, call.printed, is_backward) if source and call.printed and call.owners else None
    )


def _step_ends() -> None:
    if job.samples.module_times:
        _modules.reset()


def install() -> None:
    module_times.at_node.append(_mark_backward)
    job.at_step_end.append(_step_ends)
    for function in (_Tracer.frame_begins, _Tracer.line_begins, module_times.SwitchedRange.switch):
        patching.never_compile(function.__code__)
