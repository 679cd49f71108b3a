"""The least and the greatest element of a tensor. Both are NaN if any element is."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..core import nvtx
from ..core.job import job
from ..core.readback import Values, can_read, is_plain


def measurable_part(tensor: Any) -> Any:
    """The tensor, or this rank's shard of a DTensor. None if there is nothing to measure."""
    if tensor is None or not tensor.is_floating_point() or tensor.element_size() < 2:
        return None
    local = getattr(tensor, "_local_tensor", tensor)
    if not is_plain(local):
        message = "processes have sparse, subclassed or torch.func tensors"
        nvtx.note("tensors_not_measured", f"{message}, in which overflows cannot be located", once=True)
        return None
    return local if can_read(local) and local.numel() > 0 else None


def bounds_of(part: Any) -> Sequence[Any]:
    """Of a measurable part: two scalars on its device."""
    # A selective checkpoint would save our results, and hand them to the job's operations in recomputing.
    with torch._C._DisableTorchDispatch():
        return torch.aminmax(part.detach())  # type: ignore[no-any-return]


def read(scalars: list[Any], then: Callable[[Values], None]) -> None:
    """Of scalar tensors, with one copy for each device and type."""
    values: Values = [None] * len(scalars)
    groups: dict[object, list[int]] = {}
    for place, scalar in enumerate(scalars):
        groups.setdefault((scalar.device, scalar.dtype), []).append(place)

    def fill(places: list[int], elements: Values) -> None:
        for place, element in zip(places, elements):
            values[place] = element

    for places in groups.values():
        stacked = torch.stack([scalars[place] for place in places])
        job.readback.request_elements(stacked, functools.partial(fill, places))
    job.readback.request([], lambda _: then(values))


def check_gradients(weights: list[Any]) -> list[Any]:
    """found_inf, for an optimizer that has no scaler to compute it."""
    bounds: dict[object, list[Any]] = {}
    for weight in weights:
        if (part := measurable_part(weight.grad)) is not None:
            bounds.setdefault((part.device, part.dtype), []).extend(bounds_of(part))
    return [torch.stack(each).isfinite().all().logical_not().float() for each in bounds.values()]
