"""What the shapes of the job's models and optimizers tell about a step, before it has run."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..core import compat
from ..loop import models
from . import census

_CONTAINERS = (torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ModuleDict)


class Blocks(NamedTuple):
    """The layers that a model repeats."""

    kind: str = ""
    names: frozenset[str] = frozenset()


def _kind_of(module: Any) -> str:
    # FSDP2 makes a subclass for each class that it shards.
    return type(models.unwrapped(module)).__name__.removeprefix("FSDP")


def _listed_in(module: Any, around: frozenset[str], seen: set[int]) -> Iterator[Any]:
    """The members of lists, but for those inside one of their own class."""
    for part in module.children():
        if id(part) in seen:
            continue
        seen.add(id(part))
        is_listed = isinstance(module, _CONTAINERS) and _kind_of(part) not in around
        if is_listed:
            yield part
        yield from _listed_in(part, around | {_kind_of(part)} if is_listed else around, seen)


def repeated_blocks() -> Blocks:
    """Of the classes that lists repeat, the one with the most weights. Of equal ones, the outer."""
    by_kind = collections.defaultdict(list)
    for model in models.models():
        for part in _listed_in(model, frozenset(), set()):
            by_kind[_kind_of(part)].append(part)
    repeated = [parts for parts in by_kind.values() if len(parts) > 1]
    if not repeated:
        return Blocks()
    best = max(
        repeated, key=lambda parts: sum(_elements(each) for part in parts for each in part.parameters())
    )
    return Blocks(_kind_of(best[0]), frozenset(models.facts_of(part).name for part in best))


def _elements(weight: Any) -> int:
    """Of the whole weight, however it is sharded."""
    return 0 if torch.nn.parameter.is_lazy(weight) else int(vars(weight).get("ds_numel") or weight.numel())


def weight_sizes() -> set[int]:
    """The sizes that a weight's gradient or copy may have."""
    counts = {_elements(weight) for model in models.models() for weight in model.parameters()}
    return {census.rounded(count * width) for count in counts for width in (2, 4)}


def casts_of(module: Any, with_parts: bool) -> list[int]:
    """The sizes of the copies that autocast makes of a module's weights."""
    if isinstance(module, torch.nn.Embedding):
        return []
    return [
        census.rounded(2 * _elements(weight))
        for weight in module.parameters(with_parts)
        if weight.dtype == torch.float32 and compat.autocast_dtype(weight)
    ]


def head_width(blocks: Blocks) -> int | None:
    """Of the first model's last linear layer, unless that is in a block."""
    for model in models.models()[:1]:
        for last in [each for each in model.modules() if isinstance(each, torch.nn.Linear)][-1:]:
            path = models.facts_of(last).name + "."
            if not any(path.startswith(block + ".") for block in blocks.names):
                return int(last.out_features)
    return None


def optimizer_facts(device: int) -> dict[str, object]:
    """As the fields of a mark."""
    groups = [group for optimizer in census.optimizers() for group in optimizer.param_groups]
    if not groups:
        return {}
    trained = [weight for group in groups for weight in group["params"] if weight.requires_grad]
    sizes = dict(block for weight in trained for block in census.storages_of(weight, device))
    return {
        "trainable": sum(map(census.rounded, sizes.values())),
        "optimizer_states": max(2 if "betas" in each else int(bool(each.get("momentum"))) for each in groups),
        # Other libraries' optimizers are written to need no temporaries.
        "in_place": all(each.get("fused") or each.get("foreach", False) is False for each in groups),
    }
