"""The graphs of torch.compile. The hook reads what PyTorch logs of each, and changes none."""

from __future__ import annotations

import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..core import patching
from ..core.containment import contained
from ..core.job import job
from ..core.own_time import own_time
from ..core.probes import Function, Probe, Watch
from ..flops.rows import Row, Tally
from ..loop import module_times, operators
from . import recompiles, regions
from .printed import PrintedGraph

_ARTIFACTS = ("aot_joint_graph", "aot_inference_graph")


class _Graph:
    def __init__(self, name: str) -> None:
        self.name = name
        self.text: str | None = None
        self._printed: PrintedGraph | None = None

    def printed(self, inputs: int) -> PrintedGraph | None:
        text, self.text = self.text, None
        if text:
            with own_time.measured(), contained("a compiled graph's text"):
                self._printed = PrintedGraph(text, inputs)
        return self._printed


class _Thread(threading.local):
    compiles: _Graph | None = None


_thread = _Thread()
_graphs: weakref.WeakKeyDictionary[Function, _Graph] = weakref.WeakKeyDictionary()


def logged(
    name: str, metadata_fn: Any = None, *, payload_fn: Callable[[], Any] = str, **options: Any
) -> None:
    """PyTorch offers each graph to its structured log, even if that is off or the graph is cached."""
    if name in _ARTIFACTS and _thread.compiles:
        _thread.compiles.text = payload_fn()


def _count(graph: _Graph, args: tuple[Any, ...], cleanup: contextlib.ExitStack) -> None:
    printed = graph.printed(len(args))
    with own_time.measured():
        tally = Tally([Row("forward", "CompiledFunction")])
        if printed:
            is_recomputed = job.in_backward and torch.is_grad_enabled()
            tally = printed.rows_for(args, "recomputed" if is_recomputed else "forward")
            for offsets in printed.offsets_among(args):
                operators.counter.add_offsets(*offsets)
    cleanup.enter_context(operators.counter.range_for(tally))


def _sampled_call(graph: _Graph, args: tuple[Any, ...]) -> Watch:
    with contextlib.ExitStack() as cleanup:
        if operators.counter.is_running:
            _count(graph, args, cleanup)
        if module_times.is_due() and not job.is_paused:
            cleanup.enter_context(regions.forward(graph.name, graph.printed(len(args)), args))
        yield


def _called(compiled: Function, /, *args: Any, **kwargs: Any) -> Watch | None:
    if job.samples.module_times or operators.counter.is_running:
        return _sampled_call(_graphs[compiled], args)
    return None


_CALLED = Probe(_called, tells_function=True)


def compiling(traced: Any, *args: Any, **kwargs: Any) -> Watch:
    """Around AOTAutograd, which every backend but `eager` goes through."""
    compile_id = torch._guards.CompileContext.current_compile_id()
    graph = _Graph(f"{recompiles.function_name()} [{compile_id}]")
    outer, _thread.compiles = _thread.compiles, graph
    try:
        compiled = yield
    finally:
        _thread.compiles = outer
    # Compiled autograd gives no module, and passes all arguments in one list.
    if compile_id and inspect.isfunction(compiled) and isinstance(traced, torch.fx.GraphModule):
        _graphs[compiled] = graph
        yield patching.shell_of(compiled, _CALLED, "a compiled graph")
