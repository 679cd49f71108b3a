"""DistributedDataParallel's buckets.

A comm hook would show them, but would have to redo the Reducer's arithmetic, which differs in the last bit
from case to case, and would take the place of the job's own hook. So the Reducer keeps its work, and gets a
process group that passes each call on through Python.
"""

from __future__ import annotations

import functools
import operator
import weakref
from typing import Any

import torch
import torch.distributed as dist

from . import _collectives, _effects, _patching, _purposes
from ._collectives import state
from ._patching import Watch
from ._steps import job

_ALLREDUCE = _collectives.Method("allreduce")


def _same_bucket(needs: _effects.Needs, relay: Any, tensors: Any, *options: Any) -> None:
    needs.same(relay)
    # The Reducer passes one tensor, and each of its buckets keeps its type and its device.
    needs.equal(tensors[0], operator.attrgetter("nbytes"))


@_effects.repeatable(_same_bucket)
def _bucket_reduced(relay: Any, tensors: Any, *options: Any) -> Watch:
    bucket = None
    # The map of unused parameters is reduced too, and is of integers.
    if tensors[0].is_floating_point():
        bucket, state.next_bucket = state.next_bucket, state.next_bucket + 1
    return _collectives.during(_collectives.begin(_ALLREDUCE, relay.group, tensors, bucket=bucket))


class _Relay(dist.ProcessGroup):  # type: ignore[misc]
    """Has all that the Reducer and DDP's broadcast of buffers ask of a group."""

    def __init__(self, group: Any) -> None:
        super().__init__(group.rank(), group.size())
        self.group = group

    def getBackendName(self) -> Any:
        return self.group.name()

    def allreduce(self, tensors: Any, *options: Any) -> Any:
        return _unwatched_allreduce(self.group, tensors, *options)

    def broadcast(self, tensors: Any, *options: Any) -> Any:
        """Of buffers, and of the order of the buckets."""
        return self.group.broadcast(tensors, *options)


# This module is imported before any part of the hook is installed.
_unwatched_allreduce = dist.ProcessGroup.allreduce


def _relay_of(group: Any) -> Any:
    """Only PyTorch's own groups are known to take any call from Python."""
    relays = [group]

    def make() -> None:
        if type(group) is not dist.ProcessGroup:
            raise TypeError(f"DDP's buckets cannot be followed through a {type(group).__name__}")
        relays.append(_Relay(group))

    _patching.shielded(make)()
    return relays[-1]


def _reducer_made(ddp: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    relay = _relay_of(ddp.process_group)
    # C++ holds only its own half of a relay, so the Python half must live as long as the Reducer.
    weakref.finalize(ddp.reducer, id, relay).atexit = False
    ddp.reducer._update_process_group(relay)


def _relay_buffers() -> None:
    broadcast = dist._broadcast_coalesced

    @_effects.apart
    def on_host(group: Any, tensors: Any, *args: Any) -> Watch:
        if tensors and tensors[0].is_cpu:
            yield from _collectives.blocked()

    @functools.wraps(broadcast)
    def relayed(group: Any, *args: Any) -> Any:
        relay = _relay_of(group)
        return broadcast(relay, *args)

    _patching.never_compile(relayed)
    dist._broadcast_coalesced = _patching.watched(relayed, on_host)


def _number_buckets_of_comm_hooks() -> None:
    register = dist._register_comm_hook

    def same_index(needs: _effects.Needs, _: Any, bucket: Any) -> None:
        needs.equal(bucket, operator.methodcaller("index"))

    @_effects.repeatable(same_index)
    def in_bucket(_: Any, bucket: Any) -> Watch:
        state.bucket.index = bucket.index()
        try:
            yield
        finally:
            state.bucket.index = None

    @functools.wraps(register)
    def register_watched(reducer: Any, hook_state: Any, hook: Any) -> Any:
        return register(reducer, hook_state, _patching.watched(hook, in_bucket))

    dist._register_comm_hook = register_watched


def _ddp_made(ddp: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    job.data_parallel_ranks = ddp.process_group.size()
    job.configure(allreduce="ddp", bucket_size=ddp.bucket_bytes_cap)
    # Older releases always begin with a small bucket, and lack this attribute.
    if getattr(ddp, "bucket_bytes_cap_default", True):
        job.configure(first_bucket_size=dist._DEFAULT_FIRST_BUCKET_BYTES)
    if not hasattr(ddp, "bucket_bytes_cap_default"):
        job.configure(first_bucket_fixed=1)


def install() -> None:
    for relay_method in (_Relay.allreduce, _Relay.broadcast, _relay_of):
        _patching.never_compile(relay_method)
    _patching.watch(_Relay, "allreduce", _bucket_reduced)
    _patching.watch(_Relay, "broadcast", _purposes.watcher_for(_purposes.OTHER))
    _relay_buffers()
    _number_buckets_of_comm_hooks()
    _patching.watch(torch.nn.parallel.DistributedDataParallel, "_ddp_init_helper", _reducer_made)
    _patching.watch(torch.nn.parallel.DistributedDataParallel, "__init__", _ddp_made)
