"""DistributedDataParallel's buckets.

A comm hook would show them, but would have to redo the Reducer's arithmetic, which differs in the last bit
from case to case, and would take the place of the job's own hook. So the Reducer keeps its work, and gets a
process group that passes each call on through Python.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
import torch.distributed as dist

from ..core import compat, forks, native, patching
from ..core.job import job
from ..core.probes import OTHER, Function, Intent, Probe, Watch
from ..fingerprints import replicas

# The methods through which C++ can reach a group that is written in Python.
_RELAYED = (
    *("allreduce", "allreduce_coalesced", "allgather", "allgather_into_tensor_coalesced", "alltoall_base"),
    *("barrier", "broadcast", "reduce_scatter", "reduce_scatter_tensor_coalesced", "send", "recv"),
)


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.next_bucket = 0
        self._awaits_backward = False
        self.has_joined = False

    def bucket_begins(self, index: int) -> Intent:
        """DDP waits in a callback of autograd's, which it queues after its last bucket, and so after ours."""
        if job.in_backward and not self._awaits_backward and torch._C._current_graph_task_id() != -1:
            self._awaits_backward = True
            torch.autograd.Variable._execution_engine.queue_callback(native.block_on_buckets)
        return _intent_of_bucket(index)

    def backward_ends(self) -> None:
        if self._awaits_backward:
            native.unblock()
        self.next_bucket, self._awaits_backward = 0, False


state = State()
forks.reset_in_children(state)


@functools.cache
def _intent_of_bucket(index: int) -> Intent:
    return Intent("gradients", bucket=index)


def _next_bucket(relay: Any, tensors: Any, *options: Any) -> Intent | None:
    # The map of unused parameters is reduced too, and is of integers.
    if not tensors[0].is_floating_point():
        return None
    state.next_bucket += 1
    return state.bucket_begins(state.next_bucket - 1)


def _passed_on(name: str) -> Function:
    def pass_on(relay: Any, *args: Any) -> Any:
        return getattr(relay.group, name)(*args)

    patching.never_compile(pass_on.__code__)
    # The Reducer's other collectives send buffers and the order of the buckets, not gradients.
    probe = Probe(intent_of=_next_bucket) if name == "allreduce" else Probe(intent=OTHER)
    return patching.shell_of(pass_on, probe, f"DDP's {name}")


class _Rehearsal:
    """Takes the place of a group, and sends nothing."""

    calls = 0

    def broadcast(self, *args: Any) -> None:
        self.calls += 1

    allreduce = broadcast


@functools.cache
def _relay_class() -> Any:
    """It is tried out first, since an error inside the Reducer's call would be raised in the job."""

    class Relay(dist.ProcessGroup):  # type: ignore[misc]
        def __init__(self, group: Any, rank: int, size: int) -> None:
            super().__init__(rank, size)
            self.group = group

        def getBackendName(self) -> Any:
            return self.group.name()

    for name in _RELAYED:
        setattr(Relay, name, _passed_on(name))
    relay = Relay(rehearsal := _Rehearsal(), 0, 1)
    for name, options in (("allreduce", dist.AllreduceOptions()), ("broadcast", dist.BroadcastOptions())):
        from_cpp = patching.unprobed(getattr(dist.ProcessGroup, name))
        from_cpp(relay, [torch.empty(0, dtype=torch.int32, device="cpu")], options)
    if rehearsal.calls != 2:
        raise TypeError("DDP's buckets cannot be followed, because C++ does not call a group in Python")
    return Relay


def _relay_of(group: Any) -> Any:
    """Only PyTorch's own groups are known to take any call from Python."""
    if type(group) is not dist.ProcessGroup:
        raise TypeError(f"DDP's buckets cannot be followed through a {type(group).__name__}")
    return _relay_class()(group, group.rank(), group.size())


def reducer_made(ddp: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    relay = _relay_of(ddp.process_group)
    # C++ holds only its own half of a relay, so the Python half must live as long as the Reducer.
    weakref.finalize(ddp.reducer, id, relay).atexit = False
    ddp.reducer._update_process_group(relay)


def buffers_broadcast(group: Any, tensors: Any, *args: Any, **kwargs: Any) -> Watch:
    relay = _relay_of(group)
    span = native.start("blocked") if tensors and tensors[0].is_cpu else None
    try:
        yield relay, tensors, *args
    finally:
        if span is not None:
            native.end(span)


_COMM_HOOK = Probe(intent_of=lambda _, bucket: state.bucket_begins(bucket.index()))


def comm_hook_registered(reducer: Any, hook_state: Any, hook: Function) -> Watch:
    yield reducer, hook_state, patching.shell_of(hook, _COMM_HOOK, "DDP's comm hook")


def _replicas_in(ddp: Any) -> replicas.Claims:
    shared, own = replicas.of_group(ddp.process_group), replicas.of_group(None)
    # These are reduced by a hook of DDP's own, and not by its Reducer.
    delayed = set(map(id, getattr(ddp, "_delay_all_reduce_params", ())))
    for name, parameter in ddp.module.named_parameters():
        is_ignored = name in ddp.parameters_to_ignore and id(parameter) not in delayed
        yield parameter, own if is_ignored or state.has_joined else shared


def join_ends(*args: Any, **kwargs: Any) -> None:
    """Under Join the ranks make different numbers of steps, so equal numbers no longer mean equal weights."""
    state.has_joined = True


def ddp_made(ddp: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    replicas.declare(ddp, _replicas_in)
    job.data_parallel_ranks = ddp.process_group.size()
    job.configure(allreduce="ddp", bucket_size=ddp.bucket_bytes_cap, **compat.first_bucket_settings(ddp))


def install() -> None:
    job.at_backward_end.append(state.backward_ends)
