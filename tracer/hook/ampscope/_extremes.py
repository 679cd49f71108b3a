"""The least and the greatest element of a tensor. Both are NaN if any element is."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _native, _nvtx
from ._readback import HOST_TYPES, Values, can_read, is_plain
from ._steps import job

# The classes, and then the dtypes in the order of FloatType in bounds.hpp.
HOST_READABLE = (
    torch.Tensor,
    torch.nn.Parameter,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
)
# With zero counted in. It gives None unless the tensor is an ordinary small one in host memory.
on_host = functools.partial(_native.host_bounds, HOST_READABLE)


def measurable_part(tensor: Any) -> Any:
    """The tensor, or this rank's shard of a DTensor. None if there is nothing to measure."""
    if tensor is None or not tensor.is_floating_point() or tensor.element_size() < 2:
        return None
    local = getattr(tensor, "_local_tensor", tensor)
    if not is_plain(local):
        message = "processes have sparse, subclassed or torch.func tensors"
        _nvtx.note("tensors_not_measured", f"{message}, in which overflows cannot be located", once=True)
        return None
    return local if can_read(local) and local.numel() > 0 else None


def anywhere(part: Any) -> Sequence[Any]:
    """Of a measurable part: two floats, or two scalars on its device."""
    # A selective checkpoint would save our results, and hand them to the job's operations in recomputing.
    with torch._C._DisableTorchDispatch():
        return on_host(part) or torch.aminmax(part.detach())


def read(scalars: list[Any], then: Callable[[Values], None]) -> None:
    """Of floats and scalar tensors, with one copy for each device and type."""
    values: Values = list(scalars)
    groups: dict[object, list[int]] = {}
    for place, scalar in () if HOST_TYPES.issuperset(map(type, scalars)) else enumerate(scalars):
        if type(scalar) is not float:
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
    on_devices: dict[object, list[Any]] = {}
    flags = set()
    for weight in weights:
        if (gradient := weight.grad) is None:
            continue
        bounds: Sequence[Any] | None = on_host(gradient)
        if bounds is None and (part := measurable_part(gradient)) is not None:
            bounds = anywhere(part)
        if bounds and type(bounds[0]) is float:
            flags.add(float(not -math.inf < bounds[0] <= bounds[1] < math.inf))
        elif bounds:
            on_devices.setdefault((bounds[0].device, bounds[0].dtype), []).extend(bounds)
    return [
        *flags,
        *(torch.stack(each).isfinite().all().logical_not().float() for each in on_devices.values()),
    ]
