"""The functional collectives, which DTensor and compiled graphs use.

They go from C++ to the backend, past the ProcessGroup's Python methods. So each operator gets a kernel for
real tensors, which calls PyTorch's own. The compiler traces with fake tensors, and never meets these kernels.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..core import forks, native, nvtx, patching
from ..core.containment import contained
from ..core.imports import when_imported
from ..core.probes import Collective, Probe, Watch
from . import collectives

# The first argument is the whole array, or one rank's part of it.
_COLLECTIVES = {
    "all_reduce": Collective("allreduce"),
    "all_gather_into_tensor": Collective("allgather", per_rank=True),
    "reduce_scatter_tensor": Collective("reducescatter"),
    "all_to_all_single": Collective("alltoall"),
    "shard_dim_alltoall": Collective("alltoall"),
    "broadcast": Collective("broadcast"),
    "reduce": Collective("reduce"),
    "gather": Collective("gather", per_rank=True),
    "scatter": Collective("scatter"),
    "isend": Collective("send", peer_at=1),
    "irecv": Collective("recv", peer_at=1),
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


class _Launch(threading.local):
    """The Work of the functional collective that this thread is in, if the host times it."""

    work: Any = None


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.launch = _Launch()
        # The Work behind each result. PyTorch too knows a result by its storage.
        self.awaited: dict[int, Any] = {}


state = State()
forks.reset_in_children(state)


@functools.cache
def _library(namespace: str) -> Any:
    """The library is cached, because freeing it would unregister its kernels."""
    return torch.library.Library(namespace, "IMPL")


def _storages(tensors: Any) -> Iterator[int]:
    return (tensor.untyped_storage()._cdata for tensor in collectives.tensors_in(tensors))


def _work_made(*args: Any, **kwargs: Any) -> Watch:
    if native.awaits_work():
        result = yield
        state.launch.work = torch.distributed.Work.unbox(result[-1] if isinstance(result, tuple) else result)


def _work_of(results: Any) -> Any:
    work, state.launch.work = state.launch.work, None
    for storage in () if work is None else _storages(results):
        if len(state.awaited) >= _MOST_AWAITED:
            state.awaited.pop(next(iter(state.awaited)), None)
        state.awaited[storage] = work
    return work


def _wait(tensors: Any) -> Watch:
    works = [state.awaited.pop(storage, None) for storage in _storages(tensors)] if state.awaited else ()
    if flying := list(filter(native.is_in_flight, works)):
        try:
            yield from collectives.blocked()
        finally:
            for work in flying:
                native.waited_for(work)


def _own_kernel(operator: Any) -> Any:
    return functools.partial(operator._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd)


def _next_kernel(operator: Any) -> Any:
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    redispatch = operator._handle.redispatch_boxed

    def pass_on(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return redispatch(keys & below, *args, **kwargs)

    patching.never_compile(pass_on.__code__)
    return pass_on


def _rehearse(call: Callable[[Any, Any], Any]) -> None:
    """An error inside a kernel would be raised in the job, so its way of calling is tried out first."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
        if call(torch.ops.aten.clone.default, torch.ones(1, device="cpu")).numel() != 1:
            raise TypeError("functional collectives cannot be followed in this release of PyTorch")


def _add_kernel(operator: Any, probe: Probe) -> None:
    namespace, _, name = operator.name().partition("::")
    kernel = patching.built_in_for(_own_kernel(operator), probe, f"{namespace}.{name}").__func__
    for device in ("CPU", "CUDA"):
        # Ours would displace a kernel that is there.
        if not torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), device):
            _library(namespace).impl(name, kernel, device)


def _operators() -> Iterator[tuple[str, Any]]:
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, overloaded = qualified.partition("::")
        if namespace in ("_c10d_functional", "_dtensor"):
            name, _, overload = overloaded.partition(".")
            operator = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
            if operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeExplicitAutograd):
                yield name, operator


@functools.cache
def _catch_waits() -> None:
    for name, operator in _operators():
        if name in ("wait_tensor", "wait_tensors"):
            _add_kernel(operator, Probe(_wait))


@functools.cache
def _catch_works(op: str) -> None:
    """Only a Work tells when its collective ends. This slows each later call of these operators."""
    _rehearse(lambda operator, tensor: _next_kernel(operator)(torch._C._dispatch_keys(tensor), tensor))
    for name in _BACKEND_OPERATORS[op]:
        operator = getattr(torch.ops.c10d, name).default
        kernel = patching.built_in_for(_next_kernel(operator), Probe(_work_made), f"c10d.{name}").__func__
        _library("c10d").impl(name, kernel, "BackendSelect", with_keyset=True)


def _prepare_host_timing(collective: Collective) -> None:
    """A job on NCCL never gets here, and so pays for none of it."""
    if collective.work_of:
        with contained("functional collectives"):
            _catch_waits()
            _catch_works(collective.op)


def _note_unknown(name: str, *args: Any, **kwargs: Any) -> None:
    message = f"processes use the functional collective {name}, which shows only as NCCL's kernels"
    nvtx.note("collectives_not_seen", message, once=True)


def _add_kernels(_module: Any) -> None:
    _rehearse(lambda operator, tensor: _own_kernel(operator)(tensor))
    for name, operator in _operators():
        arguments = [argument.name for argument in operator._schema.arguments]
        if "group_name" not in arguments:
            continue
        if known := _COLLECTIVES.get(name.removesuffix("_").removesuffix("_out").removesuffix("_coalesced")):
            site = known._replace(array_at=0, group_at=arguments.index("group_name"), work_of=_work_of)
            _add_kernel(operator, Probe(collective=site))
        else:
            _add_kernel(operator, Probe(functools.partial(_note_unknown, name)))


def install() -> None:
    collectives.on_host_timing.append(_prepare_host_timing)
    when_imported("torch.distributed._functional_collectives", _add_kernels)
