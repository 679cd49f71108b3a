"""The state of the job: which step it is in, and what it has said about itself.

The count of steps is provisional. It decides which steps are sampled, and labels the values that come back
from the device. The analyzers cut the steps anew from the calls, and give every record its final step.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import forks, native, nvtx
from .capture import Capture
from .containment import note_failure, shielded
from .device_clock import DeviceClock
from .own_time import own_time
from .readback import JobsTrace, Readback, Values, snapshot
from .sampling import samples_of

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


class Phase:
    """A phase inside another, such as a closure's forward pass, interrupts it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        native.begin_phase(self._name)
        job.phase_changes()

    def __exit__(self, *error: object) -> None:
        native.end_phase()
        job.phase_changes()


FORWARD, BACKWARD, OPTIMIZER = Phase("forward"), Phase("backward"), Phase("optimizer")
# The phase of a model's call without gradients. It has no range, since the analyzers decide what it was.
UNDECIDED = "(undecided)"


def world_size() -> int:
    dist: Any = sys.modules.get("torch.distributed")
    return dist.get_world_size() if dist and dist.is_available() and dist.is_initialized() else 1


def _run_all(callbacks: list[Callable[[], None]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except Exception as error:
            note_failure(getattr(callback, "__name__", "callback"), error)


class Job:
    def __init__(self) -> None:
        self.settings: dict[str, object] = {}
        self.own_settings: set[str] = set()
        self.at_step_end: list[Callable[[], None]] = []
        self.at_first_step: list[Callable[[], None]] = []
        self.at_replay: list[Callable[[], None]] = []
        self.at_backward_end: list[Callable[[], None]] = []
        self.at_announcement: list[Callable[[], None]] = []
        self.at_phase_change: Callable[[], None] | None = None
        self.reset()

    def reset(self) -> None:
        self.readback = Readback()
        self._clock: DeviceClock | None = DeviceClock(self.readback)
        self._born = time.monotonic_ns()
        # Until the operators of some step have been written down, or that has been given up.
        self.needs_count = True
        self.capture: Capture | None = None
        # Launchers and data loader workers import torch too, and must not pass for ranks.
        self.trains = False
        self.device: int | None = None
        self.step = 0
        # The steps that were done before this process's first, by the framework's count.
        self.own_count: int | None = None
        self.samples = samples_of(0, self.needs_count)
        # Under ampscope.replay(): the attempt at this step, and whether another will follow it.
        self.attempt = 0
        self.will_replay = False
        self._replay_span: int | None = None
        # The ranks that FSDP1 cuts each of its flat weights over.
        self.flat_shards = 1
        self.rounding_samples = 0
        self.marks_own_steps = False
        self.in_backward = False
        self.is_paused = False
        self.modules_inspected = 0
        self.gradients_marked = 0
        self.backwards = 0
        self.backwards_in_last_step = 0
        # The backward passes behind the last update, and the batches that each loader gave in this step.
        self.micro_batches = 0
        # A pipeline cuts a batch into chunks, and runs each through each of this rank's stages.
        self.passes_per_batch = 1
        self.batches: collections.Counter[int] = collections.Counter()
        self._sizes: dict[str, list[int]] = {}
        self.batch_size: int | None = None
        # Its loader then gives prompts, and the passes get a share of what was made of them.
        self.has_rollouts = False
        self.thread = threading.main_thread().ident
        self.data_parallel_ranks: int | None = None
        self._span: int | None = None
        self._held: list[Callable[[], None]] = []
        self._reports_own = False
        self._introductions: dict[str, str] = {}

    @property
    def in_step(self) -> bool:
        return self._span is not None

    def configure(self, **settings: object) -> None:
        for key, value in settings.items():
            if value is not None and self.settings.get(key) != value and key not in self.own_settings:
                self.settings[key] = value
                if self.trains:
                    nvtx.mark("config", **{key: value})

    def state_layout(self, **ranks: int) -> None:
        """The ranks in each dimension, from a framework that knows them."""
        self.configure(layout=",".join(f"{role}:{size}" for role, size in ranks.items()))

    def announce(self) -> None:
        self.trains = True
        dist: Any = sys.modules.get("torch.distributed")
        if dist and dist.is_available() and dist.is_initialized():
            nvtx.mark("process", rank=dist.get_rank(), world_size=dist.get_world_size(), device=self.device)
        elif any(name in os.environ for name in _RANK_VARIABLES):
            nvtx.mark("process", device=self.device)
        else:
            nvtx.mark("process", rank=0, world_size=1, device=self.device)
        nvtx.mark("config", **self.settings)
        if not _under_record:
            for text in list(self._introductions.values()):
                native.mark(text)
        _run_all(self.at_announcement)

    def introduce(self, subject: str, text: str) -> None:
        """A mark that every capture needs, whenever it opens."""
        if self._introductions.get(subject) != text:
            self._introductions[subject] = text
            native.mark(text)

    def work_begins(self) -> None:
        """Steps tile time, so a step need not begin until it is certain that there is one."""
        if self.readback.has_copied:
            self.readback.poll()
        if self._span is None and not self.marks_own_steps:
            self._begin_step()

    def phase_changes(self) -> None:
        if self.device is not None and threading.get_ident() == self.thread:
            self._on_clock(DeviceClock.phase_changes)
            if self.at_phase_change:
                self.at_phase_change()

    def hide_phases(self) -> None:
        """Events around the replay of a CUDA graph cannot tell the phases inside it apart."""
        if self._clock:
            self._clock.leave_phases_out()

    def _on_clock(self, method: Callable[..., None], *args: object) -> None:
        """After an error of the GPU every call would fail, and the job must be the one to meet that."""
        try:
            if self._clock:
                method(self._clock, self.device, *args)
        except Exception as error:
            self._clock = None
            note_failure("device clock", error)

    def backward_ends(self) -> None:
        self.in_backward = False
        _run_all(self.at_backward_end)

    def begin_own_step(self) -> int:
        if self.marks_own_steps and self._span is not None:
            raise RuntimeError("ampscope.step() cannot be nested")
        self.marks_own_steps = True
        if self._span is None:
            self._begin_step()
        return self.step

    def mark_start(self) -> None:
        nvtx.mark("start", ago_ns=time.monotonic_ns() - self._born)

    def begin_replay(self) -> None:
        self.will_replay = False
        if self._span is None:
            return
        self._end_replay()
        self.attempt += 1
        self.backwards = 0
        _run_all(self.at_replay)
        self._replay_span = native.start(f"replay step={self.step} attempt={self.attempt}")

    def _end_replay(self) -> None:
        if self._replay_span is not None:
            native.end(self._replay_span)
            self._replay_span = None

    def _begin_step(self) -> None:
        if self.step == 0:
            self.mark_start()
            _run_all(self.at_first_step)
        self._span = native.start(f"step n={self.step}")
        self.thread = threading.get_ident()
        # The sampling thread would show in the trace of the job's own profiler.
        native.sample_stacks_in_step(not JobsTrace.is_active, self.samples.module_times)
        # nsys keeps only what falls inside its capture range, which may open at any step.
        if self.step < 2 or not _under_record:
            self.announce()

    def end_step(self) -> None:
        if self._span is None:
            return
        _run_all(self.at_step_end)
        if self.device is not None:
            self._on_clock(DeviceClock.step_ends, self.step)
        self._end_replay()
        self.attempt = 0
        span, self._span = self._span, None
        native.end(span)
        held, self._held = self._held, []
        if not self._reports_own:
            for report in held:
                report()
        if self.step <= 2 and self.backwards:
            self._configure_sizes()
        self.backwards_in_last_step, self.backwards = self.backwards, 0
        self.step += 1
        self.samples = samples_of(self.step, self.needs_count)
        if any(self.samples):
            own_time.claim_collections()

    def _configure_sizes(self) -> None:
        sizes = {"accumulate": math.ceil(self.micro_batches / self.passes_per_batch)}
        # A batch may serve several backward passes, and a loop may fetch ahead.
        batches = min(sum(self.batches.values()) or self.micro_batches, self.backwards)
        # Two loaders may give different samples, or two halves of the same ones.
        if self.batch_size and self.data_parallel_ranks and len(self.batches) <= 1 and not self.has_rollouts:
            sizes["samples_per_step"] = self.batch_size * batches * self.data_parallel_ranks
        self.batches.clear()
        # The median, because the first step may hold a warm-up, and the last of an epoch may be short.
        for key, size in sizes.items():
            seen = self._sizes[key] = sorted([*self._sizes.get(key, ()), size])
            self.configure(**{key: seen[len(seen) // 2]})

    def report(self, scalars: list[Any], publish: Callable[[Values], None]) -> None:
        """What the hook saw of an update. A loop that marks its own steps may yet say better."""
        if not self.marks_own_steps:
            self.readback.request(scalars, publish)
        elif self._span is not None:
            self._held.append(lambda: self.readback.request(scalars, publish))

    def report_own(self, step: int, scaler: int, outcome: str, *scalars: Any) -> None:
        def publish(values: Values) -> None:
            scale, next_scale, loss = values
            fields = {"outcome": outcome, "scale": scale, "next_scale": next_scale, "loss": loss}
            nvtx.mark("update", step=step, attempt=attempt or None, scaler=scaler, **fields)

        attempt = self.attempt
        self._reports_own = True
        self.readback.request([snapshot(scalar) for scalar in scalars], publish)


@contextlib.contextmanager
def pause(name: str) -> Iterator[None]:
    """An evaluation, a checkpoint or rollouts. A thread that saves in the background holds nothing up."""
    job.has_rollouts |= name == "rollouts"
    if not job.trains or threading.get_ident() != job.thread:
        yield
        return
    span = native.start(name)
    was_paused, job.is_paused = job.is_paused, True
    try:
        yield
    finally:
        job.is_paused = was_paused
        native.end(span)


spool = os.environ.get("AMPSCOPE_SPOOL")
_under_record = spool is not None
job = Job()
forks.reset_in_children(job)
atexit.register(shielded(lambda: job.readback.drain()))
