"""Times each step and its phases with CUDA events, which are read only once the device has passed them."""

from __future__ import annotations

import collections
import sys
from typing import Any, Optional

from . import native, nvtx
from .readback import Readback

_PHASES = ("data", "forward", "backward", "optimizer")
# Many micro-batches would need events by the hundred, so only some such steps have their phases timed.
_FEW_EDGES = 24
_MOST_EDGES = 2000
_STEPS_BETWEEN_MANY_EDGES = 17

# An event, and the phase that begins there.
_Edge = tuple[Any, Optional[str]]


class DeviceClock:
    def __init__(self, readback: Readback) -> None:
        self._readback = readback
        self._spare_events: list[Any] = []
        self._streams: dict[Any, Any] = {}
        # The first is the end of the step before.
        self._edges: list[_Edge] = []
        self._phase: str | None = None
        self._changes = 0
        self._times_phases = True

    def _record(self, device: int) -> Any:
        """None while a graph is captured, which would take the event in."""
        torch = sys.modules["torch"]
        if torch.cuda.is_current_stream_capturing():
            return None
        # Making a Stream takes longer than all the rest.
        key = torch._C._cuda_getCurrentStream(device)
        if key not in self._streams:
            self._streams[key] = torch.cuda.current_stream(device)
        event = self._spare_events.pop() if self._spare_events else torch.cuda.Event(enable_timing=True)
        event.record(self._streams[key])
        return event

    def phase_changes(self, device: int) -> None:
        phase = native.current_phase()
        phase = phase if phase in _PHASES else None
        if phase == self._phase:
            return
        self._phase = phase
        self._changes += 1
        if self._times_phases or not self._edges:
            event = self._record(device) if self._changes <= _MOST_EDGES else None
            if event is None:
                self._times_phases = False
            else:
                self._edges.append((event, phase))

    def leave_phases_out(self) -> None:
        """Of this step."""
        self._times_phases = False

    def step_ends(self, device: int, step: int) -> None:
        end = self._record(device)
        edges, with_phases = self._edges, self._times_phases
        self._edges = [] if end is None else [(end, self._phase)]
        self._times_phases = self._changes <= _FEW_EDGES or step % _STEPS_BETWEEN_MANY_EDGES == 0
        self._changes = 0
        if end is not None and edges:
            self._readback.after(
                [end, *(event for event, _ in edges)], lambda: self._publish(step, edges, end, with_phases)
            )

    def _publish(self, step: int, edges: list[_Edge], end: Any, with_phases: bool) -> None:
        events = [event for event, _ in edges]
        times: collections.Counter[str] = collections.Counter()
        for (start, phase), until in zip(edges, [*events[1:], end]):
            if with_phases and phase:
                times[f"{phase}_ns"] += _between(start, until)
        nvtx.mark("timing", step=step, duration_ns=_between(events[0], end), **times)
        self._spare_events += events


def _between(start: Any, end: Any) -> int:
    """Events on two streams may be passed in either order."""
    return max(0, round(float(start.elapsed_time(end)) * 1e6))
