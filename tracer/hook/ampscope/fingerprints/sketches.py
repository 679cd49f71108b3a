"""A tensor's digest, its norm, and a few sums under fixed random signs, from which an error can be estimated.

An element's sign is the product of one sign for each of its indices. So the sums of a tensor's pieces add up
to those of the whole, however it is sharded, and no table of signs is as large as the tensor.
"""

from __future__ import annotations

import functools
import hashlib
import struct
from collections.abc import Iterator
from typing import Any

import torch

from . import digests

PROJECTIONS = 16
# The signs along a dimension repeat after this many indices. It is a prime, and no layer's size.
_PERIOD = 8191
# A tensor is read in pieces, whose copies in fp64 take little memory.
_MOST_ELEMENTS = 1 << 22
# A smaller tensor could be solved for from its sums.
_FEWEST_ELEMENTS = 4 * PROJECTIONS


@functools.cache
def _table_of_signs(dimension: int, device: Any) -> Any:
    """From a hash, since the job's generators must not move, and PyTorch's may change between releases."""
    noise = bytearray(hashlib.shake_128(bytes([dimension])).digest(_PERIOD * PROJECTIONS))
    signs = torch.frombuffer(noise, dtype=torch.int8).double().add(0.5).sign().view(_PERIOD, PROJECTIONS)
    return signs if device.type == "cpu" else signs.pin_memory().to(device, non_blocking=True)


def _signs(piece: Any, starts: list[int], dimension: int) -> Any:
    table = _table_of_signs(dimension, piece.device)
    start = starts[dimension] % _PERIOD
    end = start + piece.shape[dimension]
    return table[start:end] if end <= _PERIOD else table.repeat(-(-end // _PERIOD), 1)[start:end]


def _pieces(tensor: Any, starts: list[int]) -> Iterator[tuple[Any, list[int]]]:
    """Each with the indices at which it starts in the whole."""
    longest = max(tensor.shape)
    rows = tensor.numel() // tensor.shape[-1]
    if max(tensor.numel(), PROJECTIONS * max(rows, longest)) <= _MOST_ELEMENTS:
        yield tensor, starts
        return
    dimension, starts = tensor.shape.index(longest), list(starts)
    for half in tensor.chunk(2, dimension):
        yield from _pieces(half, list(starts))
        starts[dimension] += half.shape[dimension]


def _starts_of(tensor: Any) -> list[int]:
    """Where a DTensor's shard lies. Under FSDP with tensor parallelism, the strided cut is the later one."""
    sizes = list(tensor.shape) or [1]
    starts = [0] * len(sizes)
    cuts = [
        (axis, each) for axis, each in enumerate(getattr(tensor, "placements", ())) if hasattr(each, "dim")
    ]
    for axis, cut in sorted(cuts, key=lambda each: hasattr(each[1], "split_factor")):
        size = -(-sizes[cut.dim] // tensor.device_mesh.size(axis))
        start = size * tensor.device_mesh.get_coordinate()[axis]
        starts[cut.dim] += start
        sizes[cut.dim] = max(0, min(size, sizes[cut.dim] - start))
    return starts


def _digest_sum(piece: Any) -> Any:
    """Every place has a weight, so that an ulp up and an ulp down do not cancel."""
    rows = digests.sums_of_rows(digests.rows_of(piece.reshape(-1, piece.shape[-1])))
    return digests.sums_of_rows((rows ^ (rows >> 29)).unsqueeze(0))


def _sums(piece: Any, starts: list[int]) -> Any:
    """The sum of squares, the projections, and those with no signs along the first dimension."""
    values = piece.to(torch.float64, memory_format=torch.contiguous_format)
    last = piece.dim() - 1
    # Neither autocast nor TF32 touches fp64.
    rows = values @ _signs(piece, starts, last) if last else values.unsqueeze(1).expand(-1, PROJECTIONS)
    for dimension in range(last - 1, 0, -1):
        rows = (rows * _signs(piece, starts, dimension)).sum(dimension)
    squares = torch.linalg.vector_norm(values).square().unsqueeze(0)
    return torch.cat([squares, (rows * _signs(piece, starts, 0)).sum(0), rows.sum(0)])


def sketch_of(tensor: Any, with_values: bool, scale: Any = None) -> Any:
    """A vector of int64 on the tensor's device, for fields_of(). `scale` is a loss scale to take out."""
    is_partial = any(each.is_partial() for each in getattr(tensor, "placements", ()))
    local = digests.local_part(tensor)
    with_values = with_values and local.is_floating_point() and local.element_size() > 1 and not is_partial
    # A selective checkpoint would save our results, and hand them to the job's operations in recomputing.
    with torch._C._DisableTorchDispatch():
        digest, sums = None, None
        for piece, starts in _pieces(torch.atleast_1d(local.detach()), _starts_of(tensor)):
            digest = _digest_sum(piece) if digest is None else digest * 3 + _digest_sum(piece)
            if with_values:
                sums = _sums(piece, starts) if sums is None else sums + _sums(piece, starts)
        if sums is None:
            return digest
        if scale is not None:
            sums = sums / scale.reshape(())
            sums[:1] /= scale.reshape(())
        kept = sums if tensor.numel() >= _FEWEST_ELEMENTS else sums[:1]
        return torch.cat([digest, kept.view(torch.int64)])


def fields_of(sketch: list[Any]) -> dict[str, object]:
    """Of a sketch that has come back from its device."""
    digest, *bits = sketch
    fields: dict[str, object] = {"digest": digests.digest_of(digest)}
    if bits:
        squares, *sums = struct.unpack(f"<{len(bits)}d", struct.pack(f"<{len(bits)}q", *bits))
        texts = [f"{each:.10g}" for each in sums]
        fields["norm"] = squares**0.5
        fields["projections"] = ",".join(texts[:PROJECTIONS]) or None
        fields["pooled"] = ",".join(texts[PROJECTIONS:]) or None
    return fields
