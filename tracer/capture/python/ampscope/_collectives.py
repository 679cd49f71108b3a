"""Marks collectives and the host's waits for them, and watches a ProcessGroup's Python methods."""

from __future__ import annotations

import atexit
import collections
import contextlib
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from . import _forks, _groups, _models, _nvtx, _patching, _purposes
from ._patching import Watch
from ._purposes import Intent
from ._steps import job


class Method(NamedTuple):
    op: str
    argument: int = 0  # The one that holds the whole array,
    per_rank: bool = False  # or one rank's part of it.


_METHODS = {
    **dict.fromkeys(("allreduce", "allreduce_coalesced"), Method("allreduce")),
    **dict.fromkeys(
        ("allgather", "_allgather_base", "allgather_coalesced", "allgather_into_tensor_coalesced"),
        Method("allgather"),
    ),
    **dict.fromkeys(("all_gather_single", "all_gather_single_coalesced"), Method("allgather")),
    **dict.fromkeys(
        ("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_tensor_coalesced"),
        Method("reducescatter", 1),
    ),
    **dict.fromkeys(("reduce_scatter_single", "reduce_scatter_single_coalesced"), Method("reducescatter", 1)),
    **dict.fromkeys(("alltoall", "alltoall_base", "all_to_all_single"), Method("alltoall", 1)),
    **dict.fromkeys(("recv", "recv_anysource"), Method("recv")),
    **{op: Method(op) for op in ("broadcast", "reduce", "send", "barrier")},
    **dict.fromkeys(("gather", "gather_single", "gather_into_tensor"), Method("gather", 1, per_rank=True)),
    "scatter": Method("scatter", 0, per_rank=True),
}
_MOST_IN_FLIGHT = 10_000
_MOST_CALLS = 4096


class _Bucket(threading.local):
    """The bucket of gradients that this thread is handing over."""

    index: int | None = None


class _Batch(threading.local):
    """The spans of the collectives that this thread is coalescing. Their kernel is launched at the end."""

    spans: list[int] | None = None


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.bucket = _Bucket()
        self.batch = _Batch()
        self.next_bucket = 0
        self.compressed_element_size: int | None = None
        self.sequences: collections.Counter[str] = collections.Counter()
        self.calls: dict[object, tuple[weakref.ref[Any], _Call]] = {}
        # Collectives that the host times, by the id of their Work, which each entry keeps alive.
        self.in_flight: dict[int, tuple[Any, int]] = {}
        self.callbacks_due: set[object] = set()
        self._buckets_in_flight: set[int] = set()
        self._between_stages: set[int] = set()
        self._blocked: list[int] = []
        self._awaits_backward = False

    def follow(self, work: Any, span: int, is_bucket: bool) -> None:
        """Ends the span when the work completes or, if it has no future, when it has been waited for."""
        key, token = id(work), object()
        if len(self.in_flight) >= _MOST_IN_FLIGHT:
            _nvtx.note("collectives_not_awaited", "collectives were never waited for, and are left open")
            self.in_flight.pop(next(iter(self.in_flight)), None)
        self.in_flight[key] = work, span
        if is_bucket:
            self._buckets_in_flight.add(key)
        try:
            future = work.get_future()
        except RuntimeError:
            if _purposes.current.intent.purpose == "pipeline":
                self._between_stages.add(key)
            return

        def completed(_: object) -> None:
            # The id may have gone to another Work since a wait() ended this one.
            if self.in_flight.get(key, (None, None))[1] == span:
                self.finish(key)
            self.callbacks_due.discard(token)

        self.callbacks_due.add(token)
        future.add_done_callback(_patching.shielded(completed))

    def finish(self, key: int) -> None:
        if entry := self.in_flight.pop(key, None):
            _nvtx.end(entry[1])
        self._between_stages.discard(key)
        self._buckets_in_flight.discard(key)
        if not self._buckets_in_flight:
            self._unblock()

    def expect_wait_after_backward(self) -> None:
        """DDP waits in a callback of autograd's, which it queues after its last bucket, and so after this."""
        if job.in_backward and not self._awaits_backward and torch._C._current_graph_task_id() != -1:
            self._awaits_backward = True
            torch.autograd.Variable._execution_engine.queue_callback(_patching.shielded(self._block))

    def _block(self) -> None:
        self._awaits_backward = False
        if self._buckets_in_flight:
            self._blocked.append(_nvtx.start("blocked"))
            if not self._buckets_in_flight:
                self._unblock()

    def _unblock(self) -> None:
        try:
            while True:
                _nvtx.end(self._blocked.pop())
        except IndexError:
            pass

    def backward_ends(self) -> None:
        self.next_bucket, self._awaits_backward = 0, False
        self._unblock()

    def schedule_ends(self) -> None:
        """Older schedules leave some of their sends without a wait()."""
        for key in list(self._between_stages):
            self.finish(key)

    def settle(self) -> None:
        """Python aborts if a backend's thread calls into it while it shuts down."""
        deadline = time.monotonic() + 1
        while self.callbacks_due and time.monotonic() < deadline:
            time.sleep(0.001)
        if self.calls:
            # That thread needs the GIL once more, to let go of the callback.
            time.sleep(0.02)


state = State()
_forks.reset_in_children(state)


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from tensors_in(each)


def _backend_name(group: Any, device: Any) -> str:
    """As the job configured it. Its class says nothing, for PyTorch may have wrapped it."""
    with contextlib.suppress(AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        backends = dict(each.split(":") for each in dist.get_backend_config(group).split(","))
        return str(backends[device.type])
    with contextlib.suppress(AttributeError, RuntimeError, TypeError):
        return str(group._get_backend(device).name())
    return str(group.name())


def _runs_as_kernel(group: Any, device: Any) -> bool:
    return (device is None or device.type != "cpu") and "ccl" in _backend_name(group, device).lower()


class _Call(NamedTuple):
    """What is the same each time that a collective is called."""

    text: str
    queue: str | None  # What its sequence number counts.
    as_kernel: bool


def _describe(
    method: Method,
    group: Any,
    device: Any,
    size: int | None,
    dtype: Any,
    bucket: int | None,
    peer: tuple[Any, ...],
    intent: Intent,
) -> _Call:
    name, ranks = _groups.name_of(group), group.size()
    if name:
        _groups.state.use(group, name)
    if size is not None and method.per_rank:
        size *= ranks
    if method.op in ("send", "recv"):
        # Each direction and tag between two ranks is a queue of its own. recv_anysource names no peer.
        ranks = 2
        if name and peer:
            ends = (group.rank(), peer[0]) if method.op == "send" else (peer[0], group.rank())
            name = f"{name}:{ends[0]}:{ends[1]}:{peer[1]}"
        else:
            name = None
    dtype = dtype and _models.dtype_name(dtype)
    purpose = intent.purpose if bucket is None else "gradients"
    if purpose == "gradients" and method.op in ("allreduce", "reducescatter", "reduce") and job.step <= 1:
        job.configure(comm_dtype=dtype)
    if bucket is not None and method.op == "allreduce":
        state.compressed_element_size = 2 if dtype in ("fp16", "bf16") else None
    as_kernel = _runs_as_kernel(group, device)
    timing = "kernel" if as_kernel else "host"
    fields = {
        "bytes": size,
        "dtype": dtype,
        "group": name,
        "ranks": ranks,
        "timing": timing,
        "bucket": bucket,
        "peer": peer[0] if peer else None,
        "purpose": purpose,
        "unit": intent.unit,
    }
    return _Call(_nvtx.text("collective", op=method.op, **fields), name, as_kernel)


class Launch:
    """A collective whose call is under way."""

    def __init__(self, text: str, as_kernel: bool, is_bucket: bool) -> None:
        self.as_kernel, self._is_bucket = as_kernel, is_bucket
        self._span = _nvtx.start(text)
        # Gloo's thread wakes inside the call. With no core to spare it takes this one, which is no overlap.
        self._blocked = 0 if as_kernel else _nvtx.start("blocked")

    def returned(self, work: Any) -> None:
        if not self.as_kernel:
            _nvtx.end(self._blocked)
        if self.as_kernel and state.batch.spans is not None:
            state.batch.spans.append(self._span)
        elif self.as_kernel or work is None:
            _nvtx.end(self._span)
        else:
            state.follow(work, self._span, self._is_bucket)


def begin(method: Method, group: Any, array: Any, peer: tuple[Any, ...], device: Any = None) -> Launch:
    """`array` is a tensor or lists of them. `peer` is the other end and the tag, of a send or a receive."""
    if not job.trains:
        job.announce()
    job.readback.poll()
    size = dtype = None
    if tensors := list(tensors_in(array)):
        first = tensors[0]
        device, dtype = first.device, first.dtype
        size = None if first.is_sparse else sum([tensor.nbytes for tensor in tensors])
    bucket = state.bucket.index
    facts = device, size, dtype, bucket, peer, _purposes.of(method.op)
    key = method, id(group), facts
    known = state.calls.get(key)
    if known is None or known[0]() is not group:
        if len(state.calls) >= _MOST_CALLS:
            state.calls.clear()
        known = state.calls[key] = weakref.ref(group), _describe(method, group, *facts)
    text, queue, as_kernel = known[1]
    if queue:
        text = f"{text} seq={state.sequences[queue]}"
        state.sequences[queue] += 1
    if bucket is not None and not as_kernel:
        state.expect_wait_after_backward()
    return Launch(text, as_kernel, is_bucket=bucket is not None)


def _collective(method: Method, group: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch:
    array = args[method.argument] if len(args) > method.argument else None
    peer = args[1:] if method.op in ("send", "recv") and len(args) == 3 else ()
    launch, work = begin(method, group, array, peer, getattr(kwargs.get("opts"), "device", None)), None
    try:
        work = yield
    finally:
        launch.returned(work)


def _batch_begins(*args: Any, **kwargs: Any) -> Watch:
    yield
    if state.batch.spans is None:
        state.batch.spans = []


def _batch_ends(*args: Any, **kwargs: Any) -> Watch:
    try:
        yield
    finally:
        spans, state.batch.spans = state.batch.spans, None
        for span in spans or ():
            _nvtx.end(span)


def blocked(*args: Any, **kwargs: Any) -> Watch:
    span = _nvtx.start("blocked")
    try:
        yield
    finally:
        _nvtx.end(span)


def wait_for(*works: Any) -> Watch:
    if keys := [id(work) for work in works if id(work) in state.in_flight]:
        try:
            yield from blocked()
        finally:
            for key in keys:
                state.finish(key)


def _wait_for_work(work: Any, /, *args: Any, **kwargs: Any) -> Watch:
    return wait_for(work)


def _wait_for_future(future: Any) -> Watch:
    if state.in_flight and not future.done():
        yield from blocked()


def _group_destroyed(*args: Any, **kwargs: Any) -> Watch:
    state.settle()
    yield
    job.readback.poll()


def install() -> None:
    def watcher_of(method: Method) -> _patching.Watcher:
        def collective(group: Any, /, *args: Any, **kwargs: Any) -> Watch:
            return _collective(method, group, args, kwargs)

        return collective

    for name, method in _METHODS.items():
        if hasattr(dist.ProcessGroup, name):
            _patching.watch(dist.ProcessGroup, name, watcher_of(method))
    _patching.watch(dist.Work, "wait", _wait_for_work)
    _patching.watch(torch._C.Future, "wait", _wait_for_future)
    _patching.watch(dist, "destroy_process_group", _group_destroyed)
    _patching.watch(dist.ProcessGroup, "_start_coalescing", _batch_begins)
    _patching.watch(dist.ProcessGroup, "_end_coalescing", _batch_ends)
    atexit.register(lambda: state.settle())
