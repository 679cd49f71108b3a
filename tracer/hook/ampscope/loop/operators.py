"""Runs PyTorch's profiler around the passes of one usual step, and writes down their operators.

FlopCounterMode would not do: under any dispatch mode PyTorch picks other kernels, and the weights change.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..core import compat, forks, nvtx
from ..core.containment import shielded
from ..core.job import job
from ..core.own_time import own_time
from ..core.probes import Watch
from ..core.sampling import LAST_COUNTED_STEP
from ..flops import rows
from ..flops.events import Reader
from ..flops.packing import Offsets
from ..flops.rows import Row, Tally
from . import models, module_times

# In some loops no two steps make the same calls.
_MOST_UNUSUAL_STEPS = 2
_MOST_MODELS = 1000
_MOST_WEIGHTS = 200
_OWN_PROFILER = "their own profiler ran"


def _lasting_obstacle() -> str | None:
    # Their sizes are symbols, at each of which the profiler would print an error.
    if getattr(sys.modules.get("torch.nested._internal.nested_tensor"), "_tensor_id_counter", 0):
        return "they use jagged tensors"
    return "they use compiled autograd" if compat.compiles_autograd() else None


def _weights() -> Iterator[Row]:
    """A kernel that is not PyTorch's is taken to multiply if it gets one of these."""
    shapes = {
        tuple(each.shape)
        for model in models.models()
        for weight in model.parameters()
        if not torch.nn.parameter.is_lazy(weight) and 2 <= weight.dim() <= 3
        for each in (weight, getattr(weight, "_local_tensor", weight))
    }
    return (Row("input", "weights", (shape,)) for shape in sorted(shapes)[:_MOST_WEIGHTS])


class Recording:
    """The operators of some passes."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.tally = Tally()
        self.offsets = Offsets()
        self.obstacle: str | None = None
        self.creates_graph = False


class Counter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._running: Recording | None = None
        self._earlier_steps: list[object] = []
        self._unusual_steps = 0
        self._is_muted = False
        self._thread = 0
        self._last_obstacle: str | None = None
        self.forget_attempt()

    def forget_attempt(self) -> None:
        self._step = Recording(Reader())
        self._calls: collections.Counter[object] = collections.Counter()

    def add_call(self, callee: object) -> None:
        """Of every step until one has been counted."""
        if len(self._calls) < _MOST_MODELS:
            self._calls[callee] += 1

    def add_batch(self, shape: Iterable[int], is_tokens: bool) -> None:
        recording = self._running or self._step
        recording.tally[Row("input", "tokens" if is_tokens else "batch", (tuple(shape),))] += 1

    def add_offsets(self, of_queries: Any, of_keys: Any) -> None:
        if self._running:
            self._running.offsets.add(of_queries, of_keys)

    def add_replay(self, captured: Recording | None) -> None:
        self.add_call(captured)
        if not job.samples.operators:
            return
        if captured is None or captured.obstacle:
            self._step.obstacle = "they replay a CUDA graph whose operators were not seen"
            return
        with own_time.measured():
            tally = captured.reader.completed(captured.tally)
            if not self._running:
                return self._step.tally.update(tally)
            # The pass that it runs in has told its own batch.
            tally = Tally({row: count for row, count in tally.items() if row.pass_ != "input"})
        with self.range_for(tally, is_replay=True):
            pass

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def range_for(self, graph: Tally, is_replay: bool = False) -> Any:
        """A context for one call of a graph. Unlike record_function(), it runs no operator."""
        assert self._running
        return torch._C._profiler._RecordFunctionFast(self._running.reader.name_for(graph, is_replay))

    def learn_from(self, roots: Iterable[Any]) -> None:
        """Before a backward pass."""
        if self._running:
            with own_time.measured():
                self._running.reader.learn_from(module_times.nodes_behind(list(roots)))

    def counting(self, pass_: str, roots: Iterable[Any] = ()) -> contextlib.AbstractContextManager[None]:
        """Around one pass only, so that the job's own profiler can start between any two."""
        return self._recording(self._step, pass_, roots)

    def capturing(self, recording: Recording) -> contextlib.AbstractContextManager[None]:
        """Around the capture of a CUDA graph, whose operators run only when it is replayed."""
        self.give_up("they kept capturing CUDA graphs")
        recording.obstacle = self._running.obstacle if self._running else None
        return self._recording(recording, "forward", ())

    @contextlib.contextmanager
    def _recording(self, recording: Recording, pass_: str, roots: Iterable[Any]) -> Iterator[None]:
        starts = not (self._running or recording.obstacle)
        if starts:
            recording.obstacle = _OWN_PROFILER if torch.autograd._profiler_enabled() else _lasting_obstacle()
        if starts and not recording.obstacle:
            self._start(recording)
        try:
            if roots:
                self.learn_from(roots)
            yield
        finally:
            if starts and self._running:
                with own_time.measured():
                    self._read(recording, pass_)

    def graph_is_created(self) -> None:
        """By a backward pass, which another will then go back through, as for a gradient penalty."""
        if self._running:
            self._running.creates_graph = True

    def _start(self, recording: Recording) -> None:
        profiler = torch._C._profiler
        # Only shapes. Its own count of FLOPs warns of any convolution that it does not understand.
        options = True, False, False, False, False, profiler._ExperimentalConfig()
        torch.autograd._enable_profiler_legacy(profiler.ProfilerConfig(profiler.ProfilerState.CPU, *options))
        self._running, self._thread = recording, threading.get_ident()

    def _read(self, recording: Recording, pass_: str) -> None:
        obstacle, recording.obstacle = recording.obstacle, "the hook failed"
        self._running = None
        events = torch.autograd._disable_profiler_legacy()
        recording.tally.update(recording.reader.read(events, pass_, recording.creates_graph))
        recording.obstacle, recording.creates_graph = obstacle, False

    def give_up(self, obstacle: str) -> None:
        """For this step. The profiler is stopped too, except inside autograd, which would bring it back."""
        if not self._running:
            return
        self._running.obstacle = obstacle
        if threading.get_ident() == self._thread and torch._C._current_graph_task_id() < 0:
            self._running = None
            torch.autograd._disable_profiler_legacy()

    def compilation_begins(self) -> None:
        """The compiler's own operators have symbols for sizes, and are no part of the step."""
        self.give_up("they kept compiling")
        if self._running:
            self._is_muted = True
            torch.autograd._enable_record_function(False)

    def compilation_ends(self) -> None:
        if self._is_muted:
            self._is_muted = False
            torch.autograd._enable_record_function(True)

    def step_ends(self) -> None:
        if not job.needs_count:
            return
        calls = job.backwards, self._calls
        try:
            if job.samples.operators:
                with own_time.measured():
                    self._judge(calls in self._earlier_steps)
        finally:
            self._earlier_steps.append(calls)
            self.forget_attempt()

    def _judge(self, is_usual: bool) -> None:
        """A step with other calls than any before may have done more than train, such as draw samples."""
        step = self._step
        self._last_obstacle = step.obstacle
        job.needs_count = job.step < LAST_COUNTED_STEP and not _lasting_obstacle()
        if step.obstacle:
            if not job.needs_count:
                self.say_why()
        elif is_usual or not job.needs_count or self._unusual_steps == _MOST_UNUSUAL_STEPS:
            job.needs_count = False
            step.tally.update(_weights() if step.tally else ())
            step.offsets.complete(step.reader.completed(step.tally), rows.publish)
        else:
            self._unusual_steps += 1

    def say_why(self) -> None:
        obstacle, self._last_obstacle = self._last_obstacle, None
        if obstacle:
            nvtx.note("flops_not_counted", f"processes have no count of FLOPs: {obstacle}")


counter = Counter()
forks.reset_in_children(counter)


def give_way(*args: Any, **kwargs: Any) -> None:
    """A thread can have only one profiler, and the job may start its own inside a module."""
    counter.give_up(_OWN_PROFILER)


def _other_pass(roots: Iterable[Any], creates_graph: bool) -> Watch:
    with counter.counting("backward", () if job.in_backward else roots):
        if creates_graph:
            counter.graph_is_created()
        yield


def engine_runs(roots: Iterable[Any], creates_graph: bool) -> Watch | None:
    """For autograd.grad(), and for the passes that are counted already."""
    if not (counter.is_running or (job.samples.operators and not (job.is_paused or job.in_backward))):
        return None
    return None if compat.traces_model() else _other_pass(roots, creates_graph)


def packed_attention(*args: Any, **kwargs: Any) -> None:
    """PyTorch's and flash-attn's functions take the offsets after the query, the key and the value."""
    if counter.is_running:
        named = [value for name, value in sorted(kwargs.items(), reverse=True) if name.startswith("cu_seq")]
        if len(offsets := [*args[3:5], *named]) == 2:
            counter.add_offsets(*offsets)


def install() -> None:
    job.at_step_end.append(counter.step_ends)
    job.at_replay.append(counter.forget_attempt)
    atexit.register(shielded(counter.say_why))
