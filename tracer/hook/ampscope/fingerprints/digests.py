"""The digest of a tensor: a wrapping sum of its bits, made on its own device and read back later.

A sum of integers does not depend on the order of the additions, needs no scratch memory, and changes with
any one bit. It does not see where a value stands, so a batch's words are also weighed by their place.
"""

from __future__ import annotations

import functools
import hashlib
import random
from collections.abc import Callable, Sequence
from typing import Any, Optional

import torch

from ..core.job import job
from ..core.readback import can_read

Digests = list[Optional[int]]
_WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.int8}
# The most words of a sample that get a weight of their own. A longer sample is first folded onto them.
_PLACES = 4096
# A sum widens its input to 64 bits first, which takes memory unless the words have that size already.
_NARROW_WORDS_AT_ONCE = 1 << 22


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


@functools.cache
def _weights_of_places(device: Any) -> Any:
    numbers = random.Random(0)
    weights = torch.tensor([numbers.getrandbits(63) | 1 for _ in range(_PLACES)], device="cpu")
    return weights if device.type == "cpu" else weights.pin_memory().to(device, non_blocking=True)


def sums_of_rows(tensor: Any) -> Any:
    """An int64 for each index of the first dimension."""
    rows = tensor.detach().reshape(len(tensor), -1)
    size, length = rows.element_size(), rows.shape[1]
    words = rows.view(_WORDS[size])
    if length > _PLACES:
        folds = length // _PLACES
        # Summing in the words' own type wraps too, and widens nothing.
        folded = words[:, : folds * _PLACES].unflatten(1, (folds, _PLACES)).sum(1, dtype=words.dtype)
        folded[:, : length % _PLACES] += words[:, folds * _PLACES :]
        words = folded
    return (words * _weights_of_places(words.device)[: words.shape[1]]).sum(1)


def digest_of(*sums: int) -> int:
    """A sum can be solved for a small sample's content, and this cannot. A lone 0 stays 0."""
    if sums == (0,):
        return 0
    text = b"".join([each.to_bytes(8, "little", signed=True) for each in sums])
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
