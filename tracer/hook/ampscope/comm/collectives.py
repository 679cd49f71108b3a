"""Describes each distinct call of a collective. native/collectives.cpp writes the calls down."""

from __future__ import annotations

import atexit
import collections
import itertools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ..core import compat, forks, native, nvtx
from ..core.containment import ignoring, shielded
from ..core.job import job
from ..core.native import Flight
from ..core.probes import UNKNOWN, Collective, Intent, Watch
from ..endings import exits
from ..loop import models
from . import groups

_MOST_CALLS = 4096


class Facts(NamedTuple):
    """All that a collective's range depends on."""

    collective: Collective
    group: Any  # A weak reference or a name.
    device: Any
    size: int | None
    dtype: Any
    peer: int | None
    tag: int | None
    intent: Intent | None


class Description(NamedTuple):
    text: str
    sequence: Iterator[int] | None
    # None for a collective that runs as a kernel.
    flight: Flight | None


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.compressed_element_size: int | None = None
        self.sequences: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        self.has_called = False


state = State()
forks.reset_in_children(state)
_descriptions: dict[tuple[Any, ...], Description] = {}
os.register_at_fork(after_in_child=_descriptions.clear)
# These get each distinct collective that the host times, before its first call.
on_host_timing: list[Callable[[Collective], None]] = []


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from tensors_in(each)


def _backend_name(group: Any, device: Any) -> str:
    """As the job configured it. Its class says nothing, for PyTorch may have wrapped it."""
    with ignoring(AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        backends = dict(each.split(":") for each in dist.get_backend_config(group).split(","))
        return str(backends[device.type])
    with ignoring(AttributeError, RuntimeError, TypeError):
        return str(group._get_backend(device).name())
    return str(group.name())


def _runs_as_kernel(group: Any, device: Any) -> bool:
    return (device is None or device.type != "cpu") and "ccl" in _backend_name(group, device).lower()


def _queue_of(facts: Facts, group: Any) -> str | None:
    """What a collective's sequence number counts."""
    name, op = groups.name_of(group), facts.collective.op
    if name:
        groups.state.use(group, name)
    if op not in ("send", "recv"):
        return name
    # Each direction and tag between two ranks is a queue of its own. recv_anysource names no peer.
    if not name or facts.peer is None:
        return None
    source, destination = (group.rank(), facts.peer) if op == "send" else (facts.peer, group.rank())
    return f"{name}:{source}:{destination}:{facts.tag}"


def _flight_of(intent: Intent) -> Flight:
    if intent.bucket is not None:
        return Flight.BUCKET
    return Flight.BETWEEN_STAGES if intent.purpose == "pipeline" else Flight.PLAIN


def _note_gradients(op: str, dtype: str | None, intent: Intent) -> None:
    if op in ("allreduce", "reducescatter", "reduce") and job.step <= 1:
        job.configure(comm_dtype=dtype)
    if intent.bucket is not None and op == "allreduce":
        state.compressed_element_size = 2 if dtype in ("fp16", "bf16") else None


def _describe(key: tuple[Any, ...]) -> Description:
    facts = Facts(*key)
    if not job.trains:
        job.announce()
    state.has_called = True
    op, dtype = facts.collective.op, facts.dtype and models.dtype_name(facts.dtype)
    group = compat.process_group_of(facts.group if isinstance(facts.group, str) else facts.group())
    intent = facts.intent if facts.intent and (not facts.intent.ops or op in facts.intent.ops) else UNKNOWN
    if intent.purpose == "gradients":
        _note_gradients(op, dtype, intent)
    as_kernel, queue = _runs_as_kernel(group, facts.device), _queue_of(facts, group)
    for prepare in () if as_kernel else on_host_timing:
        prepare(facts.collective)
    text = nvtx.text(
        "collective",
        op=op,
        bytes=facts.size and facts.size * (group.size() if facts.collective.per_rank else 1),
        dtype=dtype,
        group=queue,
        ranks=2 if op in ("send", "recv") else group.size(),
        timing="kernel" if as_kernel else "host",
        bucket=intent.bucket,
        peer=facts.peer,
        purpose=intent.purpose,
        unit=intent.unit,
    )
    if len(_descriptions) >= _MOST_CALLS:
        _descriptions.clear()
    sequence = state.sequences[queue] if queue else None
    described = _descriptions[key] = Description(text, sequence, None if as_kernel else _flight_of(intent))
    return described


def coalescing_begins(*args: Any, **kwargs: Any) -> Watch:
    yield
    native.begin_coalescing()


def coalescing_ends(*args: Any, **kwargs: Any) -> Watch:
    try:
        yield
    finally:
        native.end_coalescing()


def blocked() -> Watch:
    span = native.start("blocked")
    try:
        yield
    finally:
        native.end(span)


def wait_for_future(future: Any) -> Watch | None:
    return blocked() if native.any_in_flight() and not future.done() else None


def barrier(*args: Any, **kwargs: Any) -> None:
    """Collects pending values, because a barrier may be the job's last call before it is killed."""
    job.readback.poll()


def _settle() -> None:
    """Python aborts if a backend's thread calls into it while it shuts down."""
    deadline = time.monotonic() + 1
    while native.callbacks_due() and time.monotonic() < deadline:
        time.sleep(0.001)
    if state.has_called:
        # That thread needs the GIL once more, to let go of the callback.
        time.sleep(0.02)


def group_destroyed(group: Any = None) -> Watch:
    exits.leaves_group(group)
    _settle()
    yield
    # A later group may get the same name.
    _descriptions.clear()
    job.readback.poll()


def install() -> None:
    native.set_up_collectives(torch.Tensor, _descriptions, _describe)
    atexit.register(shielded(_settle))
