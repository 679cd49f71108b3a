"""What an optimizer's step does to the weights, from samples of their elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..core import nvtx
from ..core.job import job
from ..core.readback import can_read
from ..loop import models, module_times

_NARROW = (torch.bfloat16, torch.float16)
_ELEMENTS = 4096
# Rounding loses next to nothing in fp32, so there a few weights show it well enough.
_MOST_NARROW_WEIGHTS, _MOST_WIDE_WEIGHTS = 256, 8
# In the names of an optimizer's settings and state, such as torchao's `bf16_stochastic_round`.
_REMEDIES = ("stochastic", "kahan", "compensat", "master")


def _steepest_elements(weight: Any) -> Any:
    """Where the gradient is not zero, if it is anywhere, as indices into the flat weight."""
    gradient = weight.grad
    if gradient.is_sparse:
        return gradient._indices()[0, :256] * weight.stride(0)
    return torch.stack([gradient.argmin(), gradient.argmax()])


def change_sampler(weights: list[Any]) -> Callable[[], Any] | None:
    """Copies some hundreds of elements from each of up to 16 weights."""
    weights = [each for each in weights if each.requires_grad and each.is_contiguous() and can_read(each)]
    chosen = [
        each for each in weights[:: math.ceil(len(weights) / 16) or 1] if each.device == weights[0].device
    ]
    if not chosen:
        return None
    # A step may touch only a few rows of an embedding, or only some of the weights.
    touched = [
        each
        for each in weights
        if each.grad is not None
        and each.numel()
        and each.is_floating_point()
        and each.device == weights[0].device
    ]
    smallest = min(touched, key=torch.numel, default=None)
    steepest = None if smallest is None else _steepest_elements(smallest)

    def sample() -> Any:
        parts = [each.detach().view(-1)[:: each.numel() // 256 | 1] for each in chosen]
        if smallest is not None:
            parts.append(smallest.detach().take(steepest))
        return torch.cat(parts)

    return sample


def spread_sample(tensor: Any, most: int) -> Any:
    """About so many elements, at a stride that falls on every column in turn."""
    stride = max(1, tensor.numel() // most)
    while math.gcd(stride, tensor.numel()) > 1:
        stride += 1
    return tensor.detach().reshape(-1)[::stride]


def _local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def _compensates(optimizer: Any, group: dict[str, Any], weight: Any) -> bool:
    """One step cannot tell stochastic rounding from rounding to the nearest, so the optimizer must say it."""
    for settings in (vars(optimizer), group, optimizer.state.get(weight, {})):
        for name, value in settings.items():
            is_remedy = any(word in str(name).lower() for word in _REMEDIES)
            if is_remedy and (isinstance(value, torch.Tensor) or value):
                return True
    return any(word in type(optimizer).__name__.lower() for word in _REMEDIES)


class _Sample(NamedTuple):
    weight: Any
    group: dict[str, Any]
    before: Any


class RoundingSample:
    """Made before the optimizer's step. A closure may compute the gradients only inside it."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        weights = [
            (weight, group)
            for group in optimizer.param_groups
            for weight in group["params"]
            if weight.requires_grad
            and weight.is_floating_point()
            and can_read(_local(weight))
            and _local(weight).numel()
        ]
        most = (
            _MOST_NARROW_WEIGHTS
            if any(weight.dtype in _NARROW for weight, _ in weights)
            else _MOST_WIDE_WEIGHTS
        )
        turns = math.ceil(len(weights) / most) or 1
        # A large model's weights take turns.
        turn = job.rounding_samples % turns if most == _MOST_NARROW_WEIGHTS else 0
        job.rounding_samples += 1
        self._samples = [
            _Sample(weight, group, spread_sample(_local(weight), _ELEMENTS).clone())
            for weight, group in weights[turn::turns]
            if weight.device == weights[0][0].device
        ]

    def report(self, scaler: int) -> None:
        names = {id(weight): name for name, weight in models.trainable_parameters()}
        counts, texts = [], []
        for place, (weight, group, before) in enumerate(self._samples):
            rate = group.get("lr", 1)
            if weight.grad is None or not can_read(_local(weight.grad)):
                continue
            # A DTensor's gradient may be laid out over the ranks in another way than its weight.
            if _local(weight.grad).shape != _local(weight).shape:
                continue
            due = spread_sample(_local(weight.grad), _ELEMENTS) != 0
            # torchao keeps the rate in a tensor, which may be on the device.
            if rate is not None and getattr(rate, "is_cpu", True) and float(rate) == 0:
                continue
            unchanged = due & (spread_sample(_local(weight), _ELEMENTS) == before)
            counts.append(torch.stack([due, unchanged]).sum(1))
            texts.append(
                nvtx.text(
                    "weight",
                    step=job.step,
                    scaler=scaler,
                    name=names.get(id(weight), f"(weight {place})"),
                    dtype=models.dtype_name(weight.dtype),
                    elements=_local(weight).numel(),
                    sampled=before.numel(),
                    compensated=weight.dtype in _NARROW and _compensates(self._optimizer, group, weight),
                )
            )

        def publish(values: list[Any]) -> None:
            for text, due, unchanged in zip(texts, values[::2], values[1::2]):
                nvtx.mark(f"{text} due={due:.0f} unchanged={unchanged:.0f}")

        if counts:
            job.readback.request_elements(torch.cat(counts), publish)


def rounding_is_due() -> bool:
    """Rounding is sampled in steps that are profiled anyway, which before step 100 needs both kinds."""
    return job.samples.each_weight or module_times.is_due()
