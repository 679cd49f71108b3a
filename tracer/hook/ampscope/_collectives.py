"""Marks collectives and the host's waits for them, and watches a ProcessGroup's Python methods."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import itertools
import operator
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from . import _effects, _forks, _groups, _models, _native, _nvtx, _patching, _progress, _purposes
from ._native import Flight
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
_SIZE_AND_KIND = operator.attrgetter("nbytes", "dtype", "is_cpu")
_MOST_CALLS = 4096


class _Bucket(threading.local):
    """The bucket of gradients that this thread is handing over to a comm hook."""

    def __init__(self) -> None:
        self.index: int | None = None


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
        self.sequences: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        self.calls: dict[object, tuple[weakref.ref[Any], _Call]] = {}
        self._awaits_backward = False

    def expect_wait_after_backward(self) -> None:
        """DDP waits in a callback of autograd's, which it queues after its last bucket, and so after this."""
        if job.in_backward and not self._awaits_backward and torch._C._current_graph_task_id() != -1:
            self._awaits_backward = True
            queue = torch.autograd.Variable._execution_engine.queue_callback
            _effects.now().do(functools.partial(queue, _native.block_on_buckets))

    def backward_ends(self) -> None:
        if self._awaits_backward:
            _effects.now().do(_native.unblock)
        self.next_bucket, self._awaits_backward = 0, False

    def settle(self) -> None:
        """Python aborts if a backend's thread calls into it while it shuts down."""
        deadline = time.monotonic() + 1
        while _native.callbacks_due() and time.monotonic() < deadline:
            time.sleep(0.001)
        if self.calls:
            # That thread needs the GIL once more, to let go of the callback.
            time.sleep(0.02)


state = State()
_forks.reset_in_children(state)
_progress.keep(state, live=("sequences", "calls", "compressed_element_size"))
_progress.keep_each(lambda: (state.bucket,), mirrored=("index",))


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

    def __init__(self, call: _Call, flight: Flight) -> None:
        self.as_kernel, self._flight = call.as_kernel, flight
        effects = _effects.now()
        if call.queue:
            self._span = effects.start_numbered(f"{call.text} seq=", state.sequences[call.queue].__next__)
        else:
            self._span = effects.start(call.text)
        # Gloo's thread wakes inside the call. With no core to spare it takes this one, which is no overlap.
        self._blocked = 0 if call.as_kernel else effects.start("blocked")

    def returned(self, work: Any) -> None:
        effects = _effects.now()
        if not self.as_kernel:
            effects.end(self._blocked)
            effects.follow(work, self._span, self._flight)
        elif state.batch.spans is not None:
            state.batch.spans.append(self._span)
        else:
            effects.end(self._span)


def _flight_of(bucket: int | None, options: Any) -> Flight:
    if bucket is not None:
        return Flight.BUCKET
    if _purposes.current.intent.purpose == "pipeline":
        return Flight.BETWEEN_STAGES
    return Flight.PLAIN if getattr(options, "asyncOp", True) else Flight.AWAITED


def begin(
    method: Method,
    group: Any,
    array: Any,
    peer: tuple[Any, ...] = (),
    options: Any = None,
    bucket: int | None = None,
) -> Launch:
    """`array` is a tensor or lists of them. `peer` is the other end and the tag, of a send or a receive."""
    if not job.trains:
        job.announce()
    job.collect_values()
    size = dtype = None
    if tensors := list(tensors_in(array)):
        first = tensors[0]
        device, dtype = first.device, first.dtype
        size = None if first.is_sparse else sum([tensor.nbytes for tensor in tensors])
    else:
        device = getattr(options, "device", None)
    if bucket is None:
        bucket = state.bucket.index
    facts = device, size, dtype, bucket, peer, _purposes.of(method.op)
    key = method, id(group), facts
    known = state.calls.get(key)
    if known is None or known[0]() is not group:
        if len(state.calls) >= _MOST_CALLS:
            state.calls.clear()
        known = state.calls[key] = weakref.ref(group), _describe(method, group, *facts)
    if bucket is not None and not known[1].as_kernel:
        state.expect_wait_after_backward()
    return Launch(known[1], _flight_of(bucket, options))


def during(launch: Launch) -> Watch:
    work = None
    try:
        work = yield
    finally:
        launch.returned(work)


def _require_same_array(needs: _effects.Needs, array: Any) -> None:
    if isinstance(array, (list, tuple)):
        needs.equal(array, len)
        for each in array:
            _require_same_array(needs, each)
    elif isinstance(array, torch.Tensor):
        needs.equal(array, _SIZE_AND_KIND)


def _array_of(method: Method, args: tuple[Any, ...]) -> Any:
    return args[method.argument] if len(args) > method.argument else None


def _options_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return kwargs.get("opts", args[-1] if args else None)


def _watcher_of(method: Method) -> _patching.Watcher:
    has_peer = method.op in ("send", "recv")

    def same_call(needs: _effects.Needs, group: Any, /, *args: Any, **kwargs: Any) -> None:
        # Peers are small numbers, which cannot be told apart from other arguments by their identity.
        if has_peer:
            needs.irregular()
        needs.same(group)
        _require_same_array(needs, _array_of(method, args))
        if hasattr(options := _options_of(args, kwargs), "asyncOp"):
            needs.equal(options, operator.attrgetter("asyncOp"))

    @_effects.repeatable(same_call, stands_apart=lambda: state.bucket.index is None)
    def collective(group: Any, /, *args: Any, **kwargs: Any) -> Watch:
        peer = args[1:] if has_peer and len(args) == 3 else ()
        return during(begin(method, group, _array_of(method, args), peer, _options_of(args, kwargs)))

    return collective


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
    if flying := list(filter(_native.is_in_flight, works)):
        try:
            yield from blocked()
        finally:
            for work in flying:
                _native.waited_for(work)


def _watch_waits_for_work() -> None:
    """A sharded job waits dozens of times in a step, so this does as `wait_for` without a watcher."""
    original = dist.Work.wait

    @functools.wraps(original)
    def wait(work: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _patching.is_traced() or not _native.is_in_flight(work):
            return original(work, *args, **kwargs)
        span = _native.start("blocked")
        try:
            return original(work, *args, **kwargs)
        finally:
            _native.end(span)
            _native.waited_for(work)

    _patching.never_compile(wait)
    dist.Work.wait = wait


@_effects.apart
def _wait_for_future(future: Any) -> Watch:
    if _native.any_in_flight() and not future.done():
        yield from blocked()


def _group_destroyed(*args: Any, **kwargs: Any) -> Watch:
    state.settle()
    yield
    job.readback.poll()


def install() -> None:
    for name, method in _METHODS.items():
        if hasattr(dist.ProcessGroup, name):
            _patching.watch(dist.ProcessGroup, name, _watcher_of(method))
    _watch_waits_for_work()
    _patching.watch(torch._C.Future, "wait", _wait_for_future)
    _patching.watch(dist, "destroy_process_group", _group_destroyed)
    _patching.watch(dist.ProcessGroup, "_start_coalescing", _batch_begins)
    _patching.watch(dist.ProcessGroup, "_end_coalescing", _batch_ends)
    atexit.register(lambda: state.settle())
