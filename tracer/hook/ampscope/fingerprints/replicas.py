"""Which ranks should hold the same values of a parameter, where a wrapper or a DTensor says so."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch.distributed as dist

from ..comm.groups import members_text
from ..core.containment import pass_on_signal
from ..loop import models


class Replicas(NamedTuple):
    ranks: str | None = None
    is_shard: bool = False


Claims = Iterable[tuple[Any, Replicas]]
# By the id of a wrapper. Its parameters are asked for anew each time, since a job may replace them, and
# swap_tensors() refuses a tensor that has a weak reference.
_wrappers: dict[int, tuple[weakref.ref[Any], Callable[[Any], Claims]]] = {}


def declare(wrapper: Any, claims_of: Callable[[Any], Claims]) -> None:
    _wrappers[id(wrapper)] = models.reference_in(_wrappers, wrapper), claims_of


def wrappers() -> list[Any]:
    return [wrapper for reference, _ in list(_wrappers.values()) if (wrapper := reference()) is not None]


def of_group(group: Any, is_shard: bool = False) -> Replicas:
    """With no group, this rank's values are its own."""
    try:
        ranks = [dist.get_rank()] if group is None else sorted(dist.get_process_group_ranks(group))
    except (KeyError, RuntimeError, ValueError) as error:
        pass_on_signal(error)
        # The job made the group by hand, or has destroyed it.
        return Replicas(None, is_shard)
    return Replicas(members_text(ranks), is_shard)


def _of_placements(mesh: Any, placements: Any) -> Replicas:
    is_shard = not all(each.is_replicate() for each in placements)
    if (place := mesh.get_coordinate()) is None:
        return Replicas(None, is_shard)
    along = tuple(slice(None) if each.is_replicate() else at for each, at in zip(placements, place))
    return Replicas(members_text(sorted(mesh.mesh[along].reshape(-1).tolist())), is_shard)


def of_each(parameters: list[Any]) -> list[Replicas]:
    claimed = {
        id(parameter): replicas
        for reference, claims_of in list(_wrappers.values())
        if (wrapper := reference()) is not None
        for parameter, replicas in claims_of(wrapper)
    }
    placed: dict[tuple[int, Any], Replicas] = {}
    for parameter in parameters:
        if hasattr(parameter, "_local_tensor"):
            key = id(parameter.device_mesh), parameter.placements
            if key not in placed:
                placed[key] = _of_placements(parameter.device_mesh, parameter.placements)
            claimed[id(parameter)] = placed[key]
    return [claimed.get(id(parameter), Replicas()) for parameter in parameters]
