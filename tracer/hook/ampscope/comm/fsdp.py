"""FSDP's units: their names, their gathers and reductions, and their settings."""

from __future__ import annotations

import weakref
from typing import Any

from ..core import compat, forks
from ..core.job import job
from ..core.probes import GRADIENTS, Intent, Watch
from ..fingerprints import replicas
from ..loop import models, precision

_ROOT_UNIT = "(root)"
_GATHERS = Intent("parameters", ops=("allgather",))


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # By the id of FSDP2's group of parameters, or of FSDP1's handle.
        self.gathers: dict[int, Intent] = {}
        self.reductions: dict[int, Intent] = {}
        self._reshards = False

    def add(self, sharding: str, unit: Any, path: str, reshards: bool, dtype: Any) -> None:
        name = models.without_wrappers(path) or _ROOT_UNIT
        for intents, intent in ((self.gathers, _GATHERS), (self.reductions, GRADIENTS)):
            intents[id(unit)] = intent._replace(unit=name)
            weakref.finalize(unit, intents.pop, id(unit), None).atexit = False
        self._reshards |= reshards and name != _ROOT_UNIT
        job.configure(sharding=sharding)
        if dtype is not None:
            precision.computes_in(dtype)

    def publish(self) -> None:
        job.configure(fsdp_units=len(self.gathers), reshard_after_forward=int(self._reshards))


state = State()
forks.reset_in_children(state)


def gather(unit: Any, /, *args: Any, **kwargs: Any) -> Intent:
    return state.gathers.get(id(unit), _GATHERS)


def reduction(unit: Any, /, *args: Any, **kwargs: Any) -> Intent:
    return state.reductions.get(id(unit), GRADIENTS)


def reduction_of_handle(_state: Any, handle: Any, *args: Any, **kwargs: Any) -> Intent:
    return reduction(handle)


def fsdp2_starts(root: Any) -> Watch:
    """Units learn their names in the first forward pass."""
    if root._is_root is not None:
        return
    yield
    for each in root._state_ctx.all_states:
        for group in compat.parameter_groups_of(each):
            reshards, dtype = group._reshard_after_forward, each._mp_policy.param_dtype
            state.add("fsdp2", group, group._module_fqn or "", reshards, dtype)
    state.publish()


def _replicas_in(unit: Any) -> replicas.Claims:
    handle = unit._handle
    group = getattr(unit, "_inter_node_pg", None) if handle.uses_sharded_strategy else unit.process_group
    held_by = replicas.of_group(group, handle.uses_sharded_strategy)
    for parameter in (handle.flat_param, *(handle.flat_param._params or ())):
        yield parameter, held_by


def fsdp1_starts(_state: Any, root: Any) -> Watch:
    yield
    for path, module in root.named_modules():
        # A wrapper passes unknown attributes on to the module inside it.
        if handle := vars(module).get("_handle") if hasattr(type(module), "fsdp_modules") else None:
            reshards = handle._sharding_strategy.name in ("FULL_SHARD", "HYBRID_SHARD")
            if "HYBRID" in handle._sharding_strategy.name:
                job.configure(hybrid_shard=1)
            job.flat_shards = handle.world_size if handle.uses_sharded_strategy else 1
            replicas.declare(module, _replicas_in)
            state.add("fsdp1", handle, path, reshards, handle._fwd_bwd_param_dtype)
    state.publish()
