"""Digests of what goes into each step: its batches, their samples and the random state."""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
import zlib
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from ..core import forks, native, nvtx
from ..core.job import job
from . import digests

# Each batch costs a few launches, and a step may have hundreds.
_BATCHES_OF_A_STEP = 4
# A larger batch is read at a stride, which bounds the time that one in the host's memory takes.
_ELEMENTS_OF_A_BATCH = 1 << 16
# Each row's sum comes back to the host. A batch of more, such as a graph's nodes, is taken as one row.
_MOST_ROWS = 1024
# A sample with fewer different values, such as a few flags, could be found from its digest by trial.
_FEWEST_VALUES = 12
_STEPS_WITH_SAMPLES, _MOST_SAMPLES = 128, 4096


@functools.lru_cache(256)
def _strides_within_limit(shape: tuple[int, ...]) -> tuple[slice, ...]:
    strides = [1] * (len(shape) - 1)
    most = _ELEMENTS_OF_A_BATCH // shape[0]
    while math.prod(sizes := [-(-size // stride) for size, stride in zip(shape[1:], strides)]) > most:
        strides[sizes.index(max(sizes))] *= 2
    return slice(None), *(slice(None, None, stride) for stride in strides)


def _random_state(device: Any) -> int:
    generators = [torch.default_generator]
    if device is not None:
        generators.append(torch.cuda.default_generators[device])
    digest = 0
    for state in [each.get_state() for each in generators]:
        digest = zlib.crc32(ctypes.string_at(state.data_ptr(), state.numel()), digest)
    return digest >> 1


def _epoch_fields(batches: Any) -> dict[str, Any]:
    """Only PyTorch's own samplers are asked, since another's methods may do anything."""
    sampler = batches.sampler if type(batches) is BatchSampler else batches
    kind = type(sampler)
    if getattr(kind, "__iter__", None) is DistributedSampler.__iter__:
        return {
            "samples": sampler.total_size,
            "batches": len(batches),
            "part": sampler.rank,
            "parts": sampler.num_replicas,
            "seed": (sampler.seed + sampler.epoch) % 2**63 if sampler.shuffle else None,
        }
    if kind in (RandomSampler, SequentialSampler):
        return {"samples": len(sampler), "batches": len(batches)}
    return {}


def _changes_of_value(rows: Any) -> Any:
    """For each row, one less than the number of its different values."""
    return rows.sort(1).values.diff(dim=1).count_nonzero(1)


def _mark(step: int, random_state: int | None, samples: int, rows: int, values: list[Any]) -> None:
    """`values` has each row's sum, and then the changes of value in so many rows."""
    sums, changes = values[: len(values) - rows], values[len(values) - rows :]
    text = f"inputs step={step}" + (f" data={digests.digest_of(*sums)}" if sums else "")
    native.mark(text + ("" if random_state is None else f" random_state={random_state}"))
    if samples and min(changes) + 1 >= _FEWEST_VALUES:
        listed = ",".join([f"{digests.digest_of(each):x}" for each in sums[:samples]])
        native.mark(f"samples step={step} digests={listed}")


class Inputs:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._sums: list[Any] = []
        self._random_state: int | None = None
        self._changes: Any = None
        self._samples_left = _MOST_SAMPLES
        self._new_pass: weakref.ref[Any] | None = None

    def loader_gave(self, iterator: Any) -> None:
        """A pass over a loader is an epoch only if the model then trains on it."""
        if iterator._num_yielded == 1:
            self._new_pass = weakref.ref(iterator)
        elif self._new_pass and self._new_pass() is not iterator:
            self._new_pass = None

    def pass_begins(self, batch: Any) -> None:
        if self._new_pass:
            iterator, self._new_pass = self._new_pass(), None
            if iterator is not None:
                nvtx.mark("epoch", step=job.step, **_epoch_fields(iterator._index_sampler))
        if not digests.may_compute():
            return
        if self._random_state is None:
            on_gpu = torch.cuda.is_initialized()
            self._random_state = _random_state(torch.cuda.current_device() if on_gpu else None)
        if batch is not None and len(self._sums) < _BATCHES_OF_A_STEP:
            self._add(batch)

    def _add(self, batch: Any) -> None:
        elements = batch.numel()
        # A tensor that requires grad is an activation, such as the input of a later pipeline stage.
        if batch.requires_grad or elements < digests.FEWEST_ELEMENTS or not digests.is_readable(batch):
            return
        if self._sums and self._sums[0].device != batch.device:
            return
        if batch.shape[0] > _MOST_ROWS or elements < _FEWEST_VALUES * batch.shape[0]:
            self._samples_left = 0
            batch = batch.unsqueeze(0)
        if elements > _ELEMENTS_OF_A_BATCH:
            batch = batch[_strides_within_limit(tuple(batch.shape))]
        rows = digests.rows_of(batch)
        self._sums.append(digests.sums_of_rows(rows))
        # A sort costs more than the digest does, so the first batch stands for the step.
        if self._changes is None and self._samples_left and job.step < _STEPS_WITH_SAMPLES:
            self._changes = _changes_of_value(rows)

    def step_ends(self) -> None:
        sums, random_state, self._sums, self._random_state = self._sums, self._random_state, [], None
        changes, self._changes = [] if self._changes is None else [self._changes], None
        if not sums:
            if random_state is not None:
                _mark(job.step, random_state, 0, 0, [])
            return
        samples = min(sum(map(len, sums)), self._samples_left) if changes else 0
        self._samples_left -= samples
        vector = torch.cat(sums + changes) if len(sums) > 1 or changes else sums[0]
        mark = functools.partial(_mark, job.step, random_state, samples, sum(map(len, changes)))
        job.readback.request_elements(vector, mark)


inputs = Inputs()
forks.reset_in_children(inputs)
