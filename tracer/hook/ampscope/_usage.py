"""What each step worked on, and with how much memory."""

from __future__ import annotations

import inspect
import operator
import os
import resource
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from . import _effects, _flops, _forks, _models, _native, _progress
from ._readback import Values, can_read, snapshot
from ._steps import job

_PAGE = resource.getpagesize()
# Reading the memory takes about 0.1 ms. After the first steps, those that are short take turns.
_STEPS_ALL_READ = 64
_READ_EVERY_S = 0.25
_SHAPE_AND_TYPE = operator.attrgetter("shape", "dtype")


def _first_tensor(values: Any) -> Any:
    for value in values:
        if isinstance(value, torch.Tensor):
            return value
    return None


def _named_inputs(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Mapping[str, Any]:
    if args and isinstance(args[0], Mapping):
        return args[0]
    if len(args) < 2:
        return kwargs
    function = _models.unwrapped(module).forward if isinstance(module, torch.nn.Module) else module
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return {**dict(zip(names, args)), **kwargs}


def require_same_inputs(needs: _effects.Needs, args: tuple[Any, ...]) -> None:
    """All that decides where `model_called` finds the batch and its mask."""
    needs.same_signature()
    holds_batch = args and isinstance(args[0], (list, tuple)) and _first_tensor(args) is None
    if holds_batch or (args and isinstance(args[0], Mapping)):
        needs.same_members(args[0])


def _read_memory() -> tuple[int, int, int | None]:
    """What is held, the most that ever was, and the allocator's retries. None of it asks the device."""
    if job.device is not None:
        statistics = torch._C._cuda_memoryStats(job.device)
        tensors = statistics["allocated_bytes"]["all"]
        return tensors["current"], tensors["peak"], statistics["num_alloc_retries"]
    file = os.open("/proc/self/statm", os.O_RDONLY)
    try:
        held = int(os.read(file, 128).split()[1]) * _PAGE
    finally:
        os.close(file)
    return held, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, None


class _Memory:
    def __init__(self) -> None:
        self.is_due = True
        self._record: int | None = None
        self._peak = self._retries = 0
        self._read_at = self._step_began = self._last_length = 0.0

    def _read(self) -> tuple[int, int | None]:
        """Resetting the allocator's peak would change what the job itself reads. So a step's peak is the most
        that is seen before a backward pass and at the end, or else a new record."""
        held, record, retries = _read_memory()
        self._peak = max(self._peak, held, record if record != self._record else 0)
        self._record = record
        return held, retries

    def backward_begins(self) -> None:
        if self.is_due:
            self._read()

    def step_ends(self) -> str:
        """Its fields of the step's mark."""
        now, last_length, text = time.monotonic(), self._last_length, ""
        length = self._last_length = now - self._step_began
        self._step_began = now
        # The allocator's retries may be why a step is slow.
        if self.is_due or length > 1.5 * last_length:
            held, retries = self._read()
            text = f" peak_memory={self._peak} held_memory={held}"
            self._read_at, self._peak = now, 0
            if retries is not None:
                text += f" retries={max(0, retries - self._retries)}"
                self._retries = retries
        next_end = now + (length if length < last_length else last_length)
        self.is_due = (
            next_end - self._read_at >= _READ_EVERY_S or job.step < _STEPS_ALL_READ or self._retries > 0
        )
        return text


class _Work(NamedTuple):
    samples: int = 0
    elements: int = 0
    tokens: int = 0
    pairs: int = 0  # Of places in one sequence.
    lengths: frozenset[int] = frozenset()

    def with_batch(self, shape: Any, is_tokens: bool) -> _Work:
        if not shape:
            return self
        size = shape.numel()
        work = self._replace(samples=self.samples + shape[0], elements=self.elements + size)
        if not is_tokens:
            return work
        length = shape[-1]
        return work._replace(
            tokens=self.tokens + size, pairs=self.pairs + size * length, lengths=self.lengths | {length}
        )


def _is_tokens(shape: Any, dtype: Any, is_named_so: bool) -> bool:
    return dtype in (torch.int64, torch.int32) and (len(shape) == 2 or is_named_so)


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.memory = _Memory()
        self.sampled = False
        # Where a loop calls a model's parts one by one, only the first sees the batch.
        self.first_module: int | None = None
        # For each batch of this step: whether the model calls it `input_ids`, its shape and its type.
        self._batches: list[tuple[bool, Any, Any]] = []
        self._kept: Any = None
        self._masked = 0
        # The FLOPs of the counted step, and its work.
        self._counted: tuple[_flops.Count, _Work] | None = None
        # The last step's fields, and what they were made of.
        self._fields = ""
        self._described: object = None

    def replay_begins(self) -> None:
        self.sampled, self.first_module, self._kept, self._masked = False, None, None, 0
        self._batches.clear()

    def model_called(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`callee` is a module or a compiled function."""
        if self.first_module not in (None, id(callee)):
            return
        self.first_module = id(callee)
        named = _named_inputs(callee, args, kwargs)
        batch = _first_tensor((named.get("input_ids"), *args, *named.values()))
        if batch is None and args and isinstance(args[0], (list, tuple)):
            batch = _first_tensor(args[0])
        if batch is None or batch.is_nested:
            return
        effects = _effects.now()
        effects.do_with(batch, _SHAPE_AND_TYPE, ("input_ids" in named,).__add__, self._batches.append)
        if (mask := named.get("attention_mask")) is not None:
            effects.do_with(mask, self._count_padding)

    def _count_padding(self, mask: Any) -> None:
        # It takes two kernels and a copy, so in a long run some steps stand for all.
        if (job.step >= 64 and job.step % 17) or not self._batches:
            return
        is_named_so, shape, dtype = self._batches[-1]
        fits = isinstance(mask, torch.Tensor) and mask.shape == shape
        if fits and _is_tokens(shape, dtype, is_named_so) and can_read(mask):
            kept = (mask > 0).sum()
            self._kept = kept if self._kept is None else self._kept + kept
            self._masked += mask.numel()

    def _describe_work(self) -> str:
        work = _Work()
        for is_named_so, shape, dtype in self._batches:
            work = work.with_batch(shape, _is_tokens(shape, dtype, is_named_so))
        text = f" samples={work.samples} elements={work.elements}" if work.elements else ""
        if work.tokens:
            text += f" tokens={work.tokens}"
        if _flops.is_due() and (count := _flops.counter.take(set(work.lengths))):
            self._counted = count, work
        if self._counted and not job.has_graphs:
            count, counted = self._counted
            growth = work.elements / counted.elements if counted.elements else 1
            attention = count.attention * (work.pairs / counted.pairs if counted.pairs else growth)
            text += f" flops={(count.total - count.attention) * growth + attention:.0f}"
        return text

    def _mark_step(self) -> None:
        if job.step <= 2 or self._described != (self._batches, job.has_graphs):
            self._described, self._fields = (self._batches.copy(), job.has_graphs), self._describe_work()
        sampled = " sampled=1" if self.sampled else ""
        _native.mark(f"usage step={job.step}{self.memory.step_ends()}{self._fields}{sampled}")
        self.sampled = False
        self._batches.clear()
        if self._masked:
            self._report_padding()

    def _report_padding(self) -> None:
        step, kept, masked = job.step, self._kept, self._masked
        self._kept, self._masked = None, 0

        def publish(values: Values) -> None:
            # A mask that is added to the scores has nothing above 0.
            if values[0]:
                _native.mark(f"usage step={step} padding={1 - values[0] / masked}")

        job.readback.request([snapshot(kept)], publish)

    def step_ends(self) -> None:
        self.first_module = None
        _effects.now().do(self._mark_step)


state = State()
_forks.reset_in_children(state)
_progress.keep(state, live=vars(state).keys() - {"first_module"})


def install() -> None:
    job.at_step_end.append(state.step_ends)
    job.at_replay.append(state.replay_begins)
