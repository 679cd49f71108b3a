"""FSDP's units: their names, their gathers and reductions, and their settings."""

from __future__ import annotations

import operator
import weakref
from typing import Any

from . import _effects, _forks, _models, _passes, _patching, _purposes
from ._patching import Watch
from ._purposes import Intent
from ._steps import job


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # By FSDP2's group of parameters, or FSDP1's handle.
        self.names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._reshards = False

    def add(self, sharding: str, unit: Any, path: str, reshards: bool, dtype: Any) -> None:
        self.names[unit] = _models.without_wrappers(path) or _purposes.ROOT_UNIT
        self._reshards |= reshards and self.names[unit] != _purposes.ROOT_UNIT
        job.configure(sharding=sharding)
        if dtype is not None:
            _passes.computes_in(dtype)

    def publish(self) -> None:
        job.configure(fsdp_units=len(self.names), reshard_after_forward=int(self._reshards))


state = State()
_forks.reset_in_children(state)


@_effects.repeatable(_effects.same_receiver)
def _gather(unit: Any, /, *args: Any, **kwargs: Any) -> Watch:
    return _purposes.during_call(Intent("parameters", state.names.get(unit), ("allgather",)))


@_effects.repeatable(_effects.same_receiver)
def _reduce(unit: Any, /, *args: Any, **kwargs: Any) -> Watch:
    return _purposes.during_call(Intent("gradients", state.names.get(unit)))


def _has_started(needs: _effects.Needs, root: Any) -> None:
    if root._is_root is None:
        needs.irregular()
    needs.equal(root, operator.attrgetter("_is_root"))


@_effects.repeatable(_has_started)
def _fsdp2_starts(root: Any) -> Watch:
    """Units learn their names in the first forward pass."""
    if root._is_root is not None:
        return
    yield
    for each in root._state_ctx.all_states:
        groups = each._fsdp_param_groups if hasattr(each, "_fsdp_param_groups") else [each._fsdp_param_group]
        for group in filter(None, groups):
            reshards, dtype = group._reshard_after_forward, each._mp_policy.param_dtype
            state.add("fsdp2", group, group._module_fqn or "", reshards, dtype)
    state.publish()


def _fsdp1_starts(_state: Any, root: Any) -> Watch:
    yield
    for path, module in root.named_modules():
        # A wrapper passes unknown attributes on to the module inside it.
        if handle := vars(module).get("_handle") if hasattr(type(module), "fsdp_modules") else None:
            reshards = handle._sharding_strategy.name in ("FULL_SHARD", "HYBRID_SHARD")
            if "HYBRID" in handle._sharding_strategy.name:
                job.configure(hybrid_shard=1)
            job.flat_shards = handle.world_size if handle.uses_sharded_strategy else 1
            state.add("fsdp1", handle, path, reshards, handle._fwd_bwd_param_dtype)
    state.publish()


def _watch_fsdp2_groups(module: Any) -> None:
    _patching.watch(module.FSDPParamGroup, "unshard", _gather)
    _patching.watch(module.FSDPParamGroup, "post_backward", _reduce)


def _watch_fsdp2_state(module: Any) -> None:
    _patching.watch(module.FSDPState, "_lazy_init", _fsdp2_starts)


def _watch_fsdp1(module: Any) -> None:
    @_effects.repeatable(lambda needs, _state, handle: needs.same(handle))
    def reduce_handle(_state: Any, handle: Any) -> Watch:
        return _reduce(handle)

    _patching.watch(module, "_share_state_and_init_handle_attrs", _fsdp1_starts)
    _patching.watch(module.FlatParamHandle, "unshard", _gather)
    _patching.watch(module, "_reduce_grad", reduce_handle)
    _patching.watch(module, "_reduce_grad_no_shard", reduce_handle)


def install() -> None:
    # FSDP2 moved in PyTorch 2.6.
    for package in ("torch.distributed.fsdp._fully_shard", "torch.distributed._composable.fsdp"):
        _patching.when_imported(f"{package}._fsdp_param_group", _watch_fsdp2_groups)
        _patching.when_imported(f"{package}._fsdp_state", _watch_fsdp2_state)
    _patching.when_imported("torch.distributed.fsdp._runtime_utils", _watch_fsdp1)
    for module, path in (
        ("_exec_order_utils", "_ExecOrderData._check_order"),
        ("fully_sharded_data_parallel", "FullyShardedDataParallel.clip_grad_norm_"),
        ("sharded_grad_scaler", "ShardedGradScaler.unscale_"),
    ):
        _purposes.declare(f"torch.distributed.fsdp.{module}", _purposes.OTHER, path)
