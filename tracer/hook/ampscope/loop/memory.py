"""How much memory each step took."""

from __future__ import annotations

import collections
import os
import resource
import time
from typing import NamedTuple

import torch

from ..core.job import job

_PAGE = resource.getpagesize()
# Reading the memory takes about 0.1 ms. After the first steps, those that are short take turns.
_STEPS_ALL_READ = 64
_READ_EVERY_S = 0.25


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


class Batch(NamedTuple):
    samples: int
    elements: int
    length: int | None

    @classmethod
    def of(cls, shape: torch.Size, is_tokens: bool) -> Batch:
        return cls(shape[0], shape.numel(), shape[-1] if is_tokens else None)


class Memory:
    def __init__(self) -> None:
        self.is_due = True
        self._record: int | None = None
        self._peak = self._retries = 0
        self._read_at = self._step_began = self._last_length = 0.0
        # At the end of the last step that was read.
        self.held = 0
        # The last micro-batch, and the elements of those before it, which fitted.
        self.batch: Batch | None = None
        self.batch_fits = True
        self.latest_elements: collections.deque[int] = collections.deque(maxlen=64)
        self.most_elements = 0

    def batch_begins(self, shape: torch.Size, is_tokens: bool) -> None:
        if self.batch and self.batch_fits:
            self.latest_elements.append(self.batch.elements)
            self.most_elements = max(self.most_elements, self.batch.elements)
        self.batch, self.batch_fits = Batch.of(shape, is_tokens), True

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
            self._read_at, self._peak, self.held = now, 0, held
            if retries is not None:
                text += f" retries={max(0, retries - self._retries)}"
                self._retries = retries
        next_end = now + (length if length < last_length else last_length)
        self.is_due = (
            next_end - self._read_at >= _READ_EVERY_S or job.step < _STEPS_ALL_READ or self._retries > 0
        )
        return text
