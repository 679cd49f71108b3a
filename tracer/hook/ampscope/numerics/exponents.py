"""Histograms of a tensor's magnitudes, from which the report tells how it would fare in another type."""

from __future__ import annotations

from typing import Any

import torch

from ..core import nvtx
from .weights import spread_sample

_BINS = 1024
_ELEMENTS = 1 << 16
# A histogram is followed by the count of zeros and by the largest magnitude.
LENGTH = _BINS + 2


def histogram(tensor: Any, largest: Any) -> Any:
    """A bin is an fp32 number's exponent and two bits of its mantissa. bincount() would synchronise."""
    bits = spread_sample(tensor, _ELEMENTS).float().abs().view(torch.int32)
    # Subtracting 1 puts a bin's upper edge inside it, as rounding does. Zero goes to bin -1.
    bins = ((bits - 1) >> 21).long().remainder(_BINS + 1)
    counts = torch.zeros(_BINS + 1, dtype=torch.int64, device=bins.device)
    return torch.cat([counts.scatter_add_(0, bins, torch.ones_like(bins)).float(), largest.reshape(1)])


def report(step: int, module: str, direction: str, values: list[Any]) -> None:
    *counts, zeros, largest = values
    used = [index for index, count in enumerate(counts) if count] or [0]
    listed = ",".join(f"{count:.0f}" for count in counts[used[0] : used[-1] + 1])
    fields = {"largest": largest, "zeros": round(zeros), "first_bin": used[0], "counts": listed}
    nvtx.mark("exponents", step=step, module=module, pass_=direction, **fields)
