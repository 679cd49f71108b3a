"""Brings scalars back from a device without ever making the host wait for it."""

from __future__ import annotations

import collections
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Optional

from . import nvtx
from .containment import contained, pass_on_signal

Values = list[Optional[float]]
HOST_TYPES = {float, type(None)}


class _Copy(NamedTuple):
    places: list[int]
    host: Any
    done: Any


class JobsTrace:
    """While the job's own profiler traces the GPU, a kernel or a copy of the hook's would be in its trace."""

    is_running = False
    # It traces the host, the GPU or both.
    is_active = False
    # How many times a value was left unread for that reason.
    refusals = 0


def is_plain(value: Any) -> bool:
    """Whether this is a dense tensor with data of its own, which can be read with no collective."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_nested)
        and not torch._C._functorch.is_functorch_wrapped_tensor(value)
    )


def stored_in(mapping: Any) -> dict[Any, Any]:
    """What a dict or a UserDict holds. Its own methods may load or draw something, and are not called."""
    return dict(dict.items(mapping if isinstance(mapping, dict) else mapping.data))


def can_read(tensor: Any) -> bool:
    if not is_plain(tensor):
        return False
    if JobsTrace.is_running and tensor.is_cuda:
        JobsTrace.refusals += 1
        message = "processes left losses, scales and samples unread while their own profiler traced the GPU"
        nvtx.note("values_not_read", message, once=True)
        return False
    if tensor.is_cpu or (tensor.is_cuda and not sys.modules["torch"].cuda.is_current_stream_capturing()):
        return True
    message = "processes keep values in a CUDA graph or on a device that the hook cannot read unnoticed"
    nvtx.note("values_not_read", message, once=True)
    return False


def _is_on_host(tensor: Any) -> bool:
    return bool(tensor.is_cpu)


def _start_copy(values: Any) -> tuple[Any, Any]:
    """The copy, in pinned memory, and the event that says when it has arrived."""
    cuda = sys.modules["torch"].cuda
    host = values.to("cpu", non_blocking=True)
    done = cuda.Event()
    done.record(cuda.current_stream(values.device))
    return host, done


def snapshot(value: Any, is_final: bool = False) -> Any:
    """A scalar as it is now: a float, a copy on its device, or None if it cannot be read.

    One that `is_final` is not expected to change, and can wait for the end of the job's trace.
    """
    # By far the commonest case on a CPU, for which the checks below would cost more than the reading.
    if type(value) is getattr(sys.modules.get("torch"), "Tensor", None) and value.is_cpu:
        try:
            return float(value.item())
        except RuntimeError as error:  # It has several elements, or is one of torch.func's.
            pass_on_signal(error)
            return None
    if not hasattr(value, "is_cpu"):
        return None if value is None else float(value)
    if JobsTrace.is_running and is_final and is_plain(value) and value.is_cuda and value.numel() == 1:
        return None if sys.modules["torch"].cuda.is_current_stream_capturing() else value.detach().reshape(())
    if value.numel() != 1 or not can_read(value):
        return None
    if _is_on_host(value):
        return float(value.item())
    scalar = value.detach().reshape(()) if value.dim() else value.detach()
    return scalar.to(sys.modules["torch"].float32, copy=True)


class Readback:
    """Calls back in the order of the requests."""

    def __init__(self) -> None:
        self._waiting: collections.deque[tuple[Values, list[_Copy], Callable[[Values], None]]]
        self._waiting = collections.deque()
        self._postponed: list[Callable[[], None]] = []
        # Until a value has come from a device, there is nothing to poll.
        self.has_copied = False

    def request(self, scalars: Sequence[Any], then: Callable[[Values], None]) -> None:
        """`scalars` are snapshots, or fp32 scalars that nothing else will change."""
        if JobsTrace.is_running and (self._postponed or not HOST_TYPES.issuperset(map(type, scalars))):
            return self._postponed.append(lambda: self.request(list(map(snapshot, scalars)), then))
        if not self._waiting and HOST_TYPES.issuperset(map(type, scalars)):
            return then(list(scalars))
        values: Values = []
        by_device: dict[Any, list[int]] = {}
        for place, scalar in enumerate(scalars):
            if hasattr(scalar, "is_cpu") and not _is_on_host(scalar):
                by_device.setdefault(scalar.device, []).append(place)
                scalar = None
            values.append(None if scalar is None else float(scalar))
        copies = [
            _Copy(places, *_start_copy(sys.modules["torch"].stack([scalars[place] for place in places])))
            for places in by_device.values()
        ]
        self._waiting.append((values, copies, then))
        self.poll()

    def request_elements(self, vector: Any, then: Callable[[Values], None]) -> None:
        """Nothing else may change the vector."""
        if JobsTrace.is_running and (self._postponed or not _is_on_host(vector)):
            return self._postponed.append(lambda: self.request_elements(vector, then))
        if _is_on_host(vector):
            self._waiting.append((vector.tolist(), [], then))
        else:
            places = list(range(len(vector)))
            self._waiting.append(([None] * len(places), [_Copy(places, *_start_copy(vector))], then))
        self.poll()

    def catch_up(self) -> None:
        """The job's trace has ended."""
        JobsTrace.is_running = False
        postponed, self._postponed = self._postponed, []
        for request in postponed:
            request()

    def after(self, events: Sequence[Any], then: Callable[[], None]) -> None:
        """The first event is the one that is likely to be passed last."""
        self._waiting.append(([], [_Copy([], None, event) for event in events], lambda _: then()))
        self.poll()

    def poll(self) -> None:
        while self._waiting:
            values, copies, then = self._waiting[0]
            # CUDA forbids even a query while a graph is being captured.
            cuda = sys.modules["torch"].cuda if copies else None
            self.has_copied |= bool(copies)
            if cuda and cuda.is_initialized() and cuda.is_current_stream_capturing():
                return
            if not all(copy.done.query() for copy in copies):
                return
            self._waiting.popleft()
            for copy in copies:
                for place, value in zip(copy.places, copy.host.tolist() if copy.places else ()):
                    values[place] = value
            with contained("readback"):
                then(values)

    def drain(self, seconds: float = 5) -> None:
        """For the end of the job. A device that hangs must not keep the process alive."""
        deadline = time.monotonic() + seconds
        self.catch_up()
        self.poll()
        while self._waiting and time.monotonic() < deadline:
            time.sleep(0.001)
            self.poll()
        if self._waiting:
            self._waiting.clear()
            nvtx.note("values_not_read", "processes ended before their last values came from the device")
