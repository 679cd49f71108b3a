"""Which steps have their allocations followed, and when the allocator's history is on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from ..core import forks, native, nvtx
from ..core.containment import contained
from ..core.job import job
from ..core.own_time import own_time
from ..core.sampling import traces_memory
from ..loop import usage
from . import allocator
from .leaks import Leaks
from .trace import Trace, Untraceable


class Tracer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Whether this step may be traced. The first step's trace begins once the job's device is known.
        self.is_due = True
        self._trace: Trace | None = None
        self._leaks = Leaks()
        job.at_phase_change = None

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """Whatever goes wrong, the job is not left with the history on."""
        with contained("memory"), own_time.measured():
            try:
                yield
            except BaseException as error:
                self.give_up(str(error) if isinstance(error, Untraceable) else None)
                if not isinstance(error, Untraceable):
                    raise

    def give_up(self, obstacle: str | None = None) -> None:
        """For this step."""
        trace, self._trace, self.is_due, job.at_phase_change = self._trace, None, False, None
        if trace:
            trace.stop()
        if obstacle:
            message = f"processes have steps with no split of their GPU memory: {obstacle}"
            nvtx.note("memory_not_traced", message, once=True)

    def _begin(self, device: int, step: int) -> None:
        if obstacle := allocator.history_obstacle():
            return self.give_up(obstacle)
        self._trace, self.is_due, job.at_phase_change = Trace(device, step), True, self._phase_changes
        self._trace.resume()

    def _phase_changes(self) -> None:
        with self._working():
            if self._trace:
                self._trace.phase_changes(native.current_phase())

    def follows(self, is_training: bool, outermost: bool) -> bool:
        """Whether to mark this module's call in the allocator's history."""
        if job.device is None:
            return False
        with self._working():
            if not self._trace and is_training:
                self._begin(job.device, job.step)
            if not self._trace or not outermost or job.in_backward:
                pass
            elif self._trace.has_failed:
                # The job has caught the error, and tries something else.
                self.give_up()
            elif self._trace.is_on and (self._trace.is_repeating or not is_training):
                self._trace.suspend()
            elif not self._trace.is_on and is_training and not self._trace.is_repeating:
                self._trace.resume()
        return self._trace is not None and self._trace.is_on

    def enter(self, callee: Any, inputs: Iterable[Any], is_compiled: bool) -> tuple[str, str] | None:
        with self._working():
            return self._trace.enter(callee, inputs, is_compiled) if self._trace else None
        return None

    def leave(self, outer: tuple[str, str]) -> None:
        with self._working():
            if self._trace:
                self._trace.leave(outer)

    def allocation_fails(self) -> None:
        with self._working():
            if self._trace:
                self._trace.allocation_fails()

    def job_fails(self) -> None:
        """Of an allocation in this step."""
        with self._working():
            if self._trace and self._trace.has_failed and self._trace.is_on:
                self._trace.publish(is_complete=False)
            self.give_up()
            self._leaks.check()

    def step_ends(self) -> None:
        if self._leaks.is_waiting and not self._trace and self._leaks.has_grown():
            with self._working():
                self._leaks.check()
        self._leaks.forget()
        if self._trace:
            with self._working():
                self._trace.publish(is_complete=True)
                self._leaks.watch(self._trace.device, self._trace.step, self._trace.survivors)
        if self.is_due:
            self.give_up()

    def next_step_begins(self) -> None:
        """What a loop does after its update is in the next step, and that is where many leaks are."""
        if job.device is None:
            return
        is_suspect = self._leaks.suspects(usage.state.memory.held)
        if is_suspect or traces_memory(job.step + 1):
            with contained("memory"):
                self._begin(job.device, job.step + 1)


tracer = Tracer()
forks.reset_in_children(tracer)


def give_way(*args: Any, **kwargs: Any) -> None:
    """The allocator has one history, and the job's own must begin empty and outlive the step."""
    tracer.give_up()


def install() -> None:
    # The first comes before the step's own time and memory are written down, and the second after that.
    job.at_step_end.insert(0, tracer.step_ends)
    job.at_step_end.append(tracer.next_step_begins)
