"""Which of the GPU's blocks hold the job's weights, gradients and optimizer state."""

from __future__ import annotations

import collections
import gc
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..loop import models, updates

PARAMETERS, GRADIENTS, OPTIMIZER, ACTIVATIONS, OTHER = range(5)
# The allocator gives out multiples of this.
_GRANULE = 512


def rounded(size: int) -> int:
    return -(-size // _GRANULE) * _GRANULE


def storages_of(value: Any, device: int) -> Iterator[tuple[int, int]]:
    """The address and the size of each block under a tensor. A DTensor or a quantised one wraps others."""
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return
    if hasattr(type(value), "__tensor_flatten__"):
        for name in value.__tensor_flatten__()[0]:
            yield from storages_of(getattr(value, name), device)
        return
    with torch._C.DisableTorchFunctionSubclass():
        if not (value.is_cuda and value.get_device() == device and torch._C._has_storage(value)):
            return
        storage = value.untyped_storage()
    # FSDP keeps its gathered weights as storages of no size.
    if size := storage.nbytes():
        yield storage.data_ptr(), size


def _tensors_in(state: Any, depth: int = 3) -> Iterator[Any]:
    if isinstance(state, torch.Tensor):
        yield state
    elif depth and isinstance(state, (dict, list, tuple)):
        for each in list(state.values() if isinstance(state, dict) else state):
            yield from _tensors_in(each, depth - 1)


def optimizers() -> list[Any]:
    return [each for tracked in list(updates.state.optimizers.values()) if (each := tracked.optimizer())]


def _kept_tensors() -> Iterator[tuple[int, Any]]:
    """Of two that share a block, the later counts."""
    weights = [weight for model in models.models() for weight in model.parameters()]
    for optimizer in optimizers():
        yield from ((OPTIMIZER, each) for each in _tensors_in(getattr(optimizer, "state", None)))
        weights += (each for group in optimizer.param_groups for each in group["params"])
    # An engine gives its optimizer copies of the weights in fp32, which are plain tensors.
    weights.sort(key=lambda each: isinstance(each, torch.nn.Parameter))
    for weight in weights:
        extras = vars(weight)
        yield GRADIENTS, weight.grad if weight.is_leaf else None
        yield GRADIENTS, extras.get("main_grad")  # Megatron's.
        yield PARAMETERS if isinstance(weight, torch.nn.Parameter) else OPTIMIZER, weight
        yield PARAMETERS, extras.get("ds_tensor")  # ZeRO 3's shard.


class Census(NamedTuple):
    part_at: dict[int, int]
    size_at: dict[int, int]

    def bytes_of(self, part: int) -> int:
        return sum(rounded(self.size_at[address]) for address, each in self.part_at.items() if each == part)


def take(device: int) -> Census:
    found = Census({}, {})
    for part, tensor in _kept_tensors():
        for address, size in storages_of(tensor, device):
            found.part_at[address], found.size_at[address] = part, size
    return found


class Described(NamedTuple):
    # "fp32 [16, 64]"
    text: str
    size: int
    has_graph: bool


def python_tensors(device: int) -> dict[int, Described]:
    """By address. It looks at every object of the process, which takes about a tenth of a second."""
    found = {}
    for each in gc.get_objects():
        if type(each) is torch.Tensor and not each.is_nested:
            for address, size in storages_of(each, device):
                text = f"{models.dtype_name(each.dtype)} {list(each.shape)}"
                found[address] = Described(text, rounded(size), each.grad_fn is not None)
    return found


def largest_groups(tensors: Iterable[Described], most: int) -> list[tuple[Described, int]]:
    counts = collections.Counter(tensors)
    return sorted(counts.items(), key=lambda group: -group[0].size * group[1])[:most]
