"""What each step worked on, and with how much memory."""

from __future__ import annotations

import inspect
import os
import resource
from collections.abc import Mapping
from typing import Any

import torch

from . import _flops, _forks, _models, _nvtx
from ._readback import Values, can_read, snapshot
from ._steps import job

_PAGE = resource.getpagesize()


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


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._record: int | None = None
        self._retries = 0
        # The FLOPs of the counted step, and its elements and pairs.
        self._counted: tuple[_flops.Count, int, int] | None = None
        self.begin()

    def begin(self) -> None:
        self.sampled = False
        self._first_module: int | None = None
        self._samples = self._tokens = self._elements = self._masked = self._peak = 0
        self._kept: Any = None
        self._pairs = 0  # Of places in one sequence.
        self._lengths: set[int] = set()

    def batch_enters(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Where a loop calls a model's parts one by one, only the first sees the batch."""
        if self._first_module not in (None, id(module)):
            return
        self._first_module = id(module)
        named = _named_inputs(module, args, kwargs)
        batch = _first_tensor((named.get("input_ids"), *args, *named.values()))
        if batch is None and args and isinstance(args[0], (list, tuple)):
            batch = _first_tensor(args[0])
        if batch is None or batch.is_nested or not batch.dim():
            return
        self._elements += batch.numel()
        self._samples += batch.shape[0]
        if batch.dtype in (torch.int64, torch.int32) and (batch.dim() == 2 or "input_ids" in named):
            self._tokens += batch.numel()
            self._pairs += batch.numel() * batch.shape[-1]
            self._lengths.add(batch.shape[-1])
            self._count_padding(named.get("attention_mask"), batch)

    def _count_padding(self, mask: Any, batch: Any) -> None:
        # It takes two kernels and a copy, so in a long run some steps stand for all.
        if job.step >= 64 and job.step % 17:
            return
        if isinstance(mask, torch.Tensor) and mask.shape == batch.shape and can_read(mask):
            kept = (mask > 0).sum()
            self._kept = kept if self._kept is None else self._kept + kept
            self._masked += mask.numel()

    def note_memory(self) -> tuple[int, int | None]:
        """Resetting the allocator's peak would change what the job itself reads. So a step's peak is the most
        that is seen before a backward pass and at the end, or else a new record."""
        held, record, retries = _read_memory()
        self._peak = max(self._peak, held, record if record != self._record else 0)
        self._record = record
        return held, retries

    def _scaled_flops(self, count: _flops.Count, elements: int, pairs: int) -> float:
        growth = self._elements / elements if elements else 1
        return (count.total - count.attention) * growth + count.attention * (
            self._pairs / pairs if pairs else growth
        )

    def step_ends(self) -> None:
        step = job.step
        held, retries = self.note_memory()
        text = f"usage step={step} peak_memory={self._peak} held_memory={held}"
        if retries is not None:
            text += f" retries={max(0, retries - self._retries)}"
            self._retries = retries
        if self._elements:
            text += f" samples={self._samples} elements={self._elements}"
        if self._tokens:
            text += f" tokens={self._tokens}"
        if self.sampled:
            text += " sampled=1"
        if _flops.is_due() and (count := _flops.counter.take(self._lengths)):
            self._counted = count, self._elements, self._pairs
        if self._counted and not job.has_graphs:
            text += f" flops={self._scaled_flops(*self._counted):.0f}"
        _nvtx.mark(text)

        kept, masked = self._kept, self._masked
        self.begin()
        if masked:

            def publish(values: Values) -> None:
                # A mask that is added to the scores has nothing above 0.
                if values[0]:
                    _nvtx.mark(f"usage step={step} padding={1 - values[0] / masked}")

            job.readback.request([snapshot(kept)], publish)


state = State()
_forks.reset_in_children(state)


def install() -> None:
    job.at_step_end.append(state.step_ends)
    job.at_replay.append(state.begin)
