"""The functional collectives, which DTensor and compiled graphs use.

They go from C++ to the backend, past the ProcessGroup's Python methods. So each operator gets a kernel for
real tensors, which calls PyTorch's own. The compiler traces with fake tensors, and never meets these kernels.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from . import _collectives, _effects, _forks, _nvtx, _patching
from ._collectives import Method
from ._patching import Watch

# The first argument is the whole array, or one rank's part of it.
_METHODS = {
    "all_reduce": Method("allreduce"),
    "all_gather_into_tensor": Method("allgather", per_rank=True),
    "reduce_scatter_tensor": Method("reducescatter"),
    "all_to_all_single": Method("alltoall"),
    "shard_dim_alltoall": Method("alltoall"),
    "broadcast": Method("broadcast"),
    "reduce": Method("reduce"),
    "gather": Method("gather", per_rank=True),
    "scatter": Method("scatter"),
    "isend": Method("send"),
    "irecv": Method("recv"),
}
# The operators through which each operation reaches a backend.
_BACKEND_OPERATORS = {
    "allreduce": ("allreduce_", "allreduce_coalesced_"),
    "allgather": ("_allgather_base_", "allgather_into_tensor_coalesced_"),
    "reducescatter": ("reduce_scatter_tensor_coalesced_",),
    "alltoall": ("alltoall_base_", "alltoall_"),
    "send": ("send",),
    **{op: (f"{op}_",) for op in ("broadcast", "reduce", "gather", "scatter", "recv")},
}
_MOST_AWAITED = 10_000
_COMPOSITE = torch._C.DispatchKey.CompositeExplicitAutograd


class _Launch(threading.local):
    """Where the Work goes, while this thread is in a functional collective that the host times."""

    works: list[Any] | None = None


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.launch = _Launch()
        # The Work behind each result. PyTorch too knows a result by its storage.
        self.awaited: dict[int, Any] = {}


state = State()
_forks.reset_in_children(state)


@functools.cache
def _library(namespace: str) -> Any:
    """Kernels last as long as their library."""
    return torch.library.Library(namespace, "IMPL")


def _storages(tensors: Any) -> Iterator[int]:
    return (tensor.untyped_storage()._cdata for tensor in _collectives.tensors_in(tensors))


@_effects.apart
def _work_made(*args: Any, **kwargs: Any) -> Watch:
    if (works := state.launch.works) is not None:
        result = yield
        works.append(dist.Work.unbox(result[-1] if isinstance(result, tuple) else result))


@functools.cache
def _catch_works(op: str) -> None:
    """Only a Work tells when its collective ends.

    This slows each later call of the operators, functional or not. A job on NCCL never gets here.
    """
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    for name in _BACKEND_OPERATORS[op]:
        operator = getattr(torch.ops.c10d, name).default

        def pass_on(keys: Any, *args: Any, operator: Any = operator, **kwargs: Any) -> Any:
            return operator._handle.redispatch_boxed(keys & below, *args, **kwargs)

        _patching.never_compile(pass_on)
        _library("c10d").impl(name, _patching.watched(pass_on, _work_made), "BackendSelect", with_keyset=True)


def _group_of(argument: Any) -> Any:
    if isinstance(argument, str):
        return torch._C._distributed_c10d._resolve_process_group(argument)
    return argument if isinstance(argument, dist.ProcessGroup) else dist.ProcessGroup.unbox(argument)


def _collective(method: Method, group_at: int, args: tuple[Any, ...]) -> Watch:
    peer = args[1:3] if method.op in ("send", "recv") else ()
    launch = _collectives.begin(method, _group_of(args[group_at]), args[0], peer)
    works: list[Any] = []
    try:
        if not launch.as_kernel:
            _catch_works(method.op)
            state.launch.works = works
        results = yield
    finally:
        state.launch.works = None
        launch.returned(works[-1] if works else None)
    if works:
        for storage in _storages(results):
            if len(state.awaited) >= _MOST_AWAITED:
                state.awaited.pop(next(iter(state.awaited)), None)
            state.awaited[storage] = works[-1]


@_effects.apart
def _wait(tensors: Any) -> Watch:
    if state.awaited:
        works = [state.awaited.pop(storage, None) for storage in _storages(tensors)]
        yield from _collectives.wait_for(*works)


def _watcher_of(name: str, operator: Any) -> _patching.Watcher | None:
    if name in ("wait_tensor", "wait_tensors"):
        return _wait
    arguments = [argument.name for argument in operator._schema.arguments]
    if "group_name" not in arguments:
        return None
    method = _METHODS.get(name.removesuffix("_").removesuffix("_out").removesuffix("_coalesced"))
    group_at = arguments.index("group_name")

    @_effects.apart
    def functional_collective(*args: Any, **kwargs: Any) -> Watch:
        if method:
            yield from _collective(method, group_at, args)
        else:
            message = f"processes use the functional collective {name}, which shows only as NCCL's kernels"
            _nvtx.note("collectives_not_seen", message, once=True)

    return functional_collective


def _add_kernels(_module: Any) -> None:
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, overloaded = qualified.partition("::")
        if namespace not in ("_c10d_functional", "_dtensor"):
            continue
        name, _, overload = overloaded.partition(".")
        operator = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
        if operator.has_kernel_for_dispatch_key(_COMPOSITE) and (watcher := _watcher_of(name, operator)):
            kernel = _patching.watched(functools.partial(operator._op_dk, _COMPOSITE), watcher)
            for device in ("CPU", "CUDA"):
                _library(namespace).impl(overloaded, kernel, device)


def install() -> None:
    _patching.when_imported("torch.distributed._functional_collectives", _add_kernels)
