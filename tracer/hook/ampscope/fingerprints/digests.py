"""The digest of a tensor: a wrapping sum of its bits, made on its own device and read back later.

A sum of integers does not depend on the order of the additions, needs no scratch memory, and changes with
any one bit. It does not see where a value stands, so a batch's words are also weighed by their place.
"""

from __future__ import annotations

import functools
import hashlib
import struct
from collections.abc import Callable, Sequence
from typing import Any, Optional

import torch

from ..core.job import job
from ..core.readback import JobsTrace, can_read

Digests = list[Optional[int]]
# A smaller tensor gets no digest, because its content could be found by trying every value.
FEWEST_ELEMENTS = 32
_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.int8}
_ODD_MULTIPLIER = 0x5851F42D4C957F2D
# A sum widens its input to 64 bits first, which takes memory unless the words have that size already.
_NARROW_WORDS_AT_ONCE = 1 << 22


def may_compute() -> bool:
    """The job's own profiler, or a mode of its own, would count the hook's operators as the job's."""
    return not (JobsTrace.is_active or torch._C._len_torch_dispatch_stack())


def local_part(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def is_readable(tensor: Any) -> bool:
    """FSDP and ZeRO free a weight's storage and leave its shape."""
    return (
        can_read(tensor)
        and not (tensor.is_quantized or tensor.is_complex() or tensor.is_neg())
        and tensor.element_size() in _WORDS
        and (tensor.untyped_storage().size() > 0 or tensor.numel() == 0)
    )


def _in_memory_order(tensor: Any) -> Any:
    """A view for any dense layout, such as channels-last, and a copy otherwise."""
    if not tensor.is_contiguous():
        tensor = tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).contiguous()
    return tensor.view(-1)


def sum_of(tensor: Any) -> Any:
    """An int64 scalar on the tensor's device. Where the tensor lies in its storage makes no difference."""
    flat = _in_memory_order(tensor.detach())
    size = flat.element_size()
    per_word = 8 // size
    if flat.numel() and flat.numel() % per_word == 0 and flat.storage_offset() % per_word == 0:
        return flat.view(torch.int64).sum()
    total = flat.new_zeros((), dtype=torch.int64)
    for part in flat.view(_WORDS[size]).split(_NARROW_WORDS_AT_ONCE):
        whole = part.new_zeros(-(-len(part) // per_word) * per_word)
        whole[: len(part)] = part
        total += whole.view(torch.int64).sum() if len(part) else 0
    return total


@functools.lru_cache(8)
def _odd_numbers(device: Any, count: int) -> Any:
    """Pseudo-random odd numbers, made on the device because a copy to it would synchronise."""
    numbers = torch.arange(1, count + 1, device=device) * _ODD_MULTIPLIER
    return ((numbers ^ (numbers >> 31)) * _ODD_MULTIPLIER) | 1


@functools.lru_cache(8)
def _weights_of_places(device: Any, count: int) -> Any:
    return _odd_numbers(device, 1 << count.bit_length())[:count]


def rows_of(tensor: Any) -> Any:
    """A row of integers for each index of the first dimension."""
    # This runs in every step, and a batch of tokens needs neither view.
    words = tensor if tensor.dtype is torch.int64 else tensor.view(_WORDS[tensor.element_size()])
    return words if words.dim() == 2 else words.reshape(words.shape[0], -1)


def sums_of_rows(rows: Any) -> Any:
    """It takes 8 bytes of scratch memory for each element."""
    return (rows * _weights_of_places(rows.device, rows.shape[1])).sum(1)


def digest_of(*sums: int) -> int:
    """A sum can be solved for a small sample's content, and this cannot. A lone 0 stays 0."""
    if sums == (0,):
        return 0
    text = struct.pack(f"<{len(sums)}q", *sums)
    return int.from_bytes(hashlib.blake2b(text, digest_size=4).digest(), "little") >> 1 or 1


def request(sums: Sequence[Any], then: Callable[[Digests], None]) -> None:
    """Calls back with the digest of each result of sum_of(), and None for None."""
    by_device: dict[Any, list[int]] = {}
    for place, each in enumerate(sums):
        if each is not None:
            by_device.setdefault(each.device, []).append(place)
    digests: Digests = [None] * len(sums)
    left = [len(by_device)]

    def arrived(places: list[int], values: list[Any]) -> None:
        for place, value in zip(places, values):
            digests[place] = digest_of(value)
        left[0] -= 1
        if not left[0]:
            then(digests)

    for places in by_device.values():
        vector = torch.stack([sums[place] for place in places])
        job.readback.request_elements(vector, functools.partial(arrived, places))
    if not by_device:
        then(digests)
