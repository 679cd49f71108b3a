"""The state of the job: which step and phase it is in, and what it has said about itself."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import _effects, _forks, _nvtx, _patching, _progress, _sampling
from ._readback import Readback, Values, snapshot

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


class _Phases(threading.local):
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.names: list[str] = []
        self.span = 0


_phases = _Phases()


class Phase:
    """A phase inside another, such as a closure's forward pass, interrupts it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __enter__(self) -> None:
        if not _phases.names or _phases.names[-1] != self.name:
            if _phases.names:
                _nvtx.end(_phases.span)
            _phases.span = _nvtx.start(self.name)
        _phases.names.append(self.name)

    def __exit__(self, *error: object) -> None:
        if not _phases.names:  # A fork has come between.
            return
        _phases.names.pop()
        if not _phases.names or _phases.names[-1] != self.name:
            _nvtx.end(_phases.span)
            _phases.span = _nvtx.start(_phases.names[-1]) if _phases.names else 0


def current_phase() -> str | None:
    return _phases.names[-1] if _phases.names else None


def _run_all(callbacks: list[Callable[[], None]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except Exception as error:
            _patching.note_failure(getattr(callback, "__name__", "callback"), error)


class Job:
    def __init__(self) -> None:
        self.settings: dict[str, object] = {}
        self.own_settings: set[str] = set()
        self.at_step_end: list[Callable[[], None]] = []
        self.at_first_step: list[Callable[[], None]] = []
        self.at_replay: list[Callable[[], None]] = []
        # For effects, which call it without entering Python.
        self.current_step: Callable[[], int] = functools.partial(getattr, self, "step")
        self.reset()

    def reset(self) -> None:
        self.readback = Readback()
        self._born = time.monotonic_ns()
        # Compiled or CUDA graphs, whose operators the hook does not see.
        self.has_graphs = False
        # Launchers and data loader workers import torch too, and must not pass for ranks.
        self.trains = False
        self.device: int | None = None
        self.step = 0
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
        self.thread = threading.main_thread().ident
        self.data_parallel_ranks: int | None = None
        self._span: int | None = None
        self._held: list[Callable[[], None]] = []
        self._reports_own = False
        self._introductions: dict[str, str] = {}

    @property
    def in_step(self) -> bool:
        return self._span is not None

    @property
    def is_sampled(self) -> bool:
        return _sampling.is_sampled(self.step)

    @property
    def is_deeply_sampled(self) -> bool:
        return _sampling.is_deeply_sampled(self.step)

    def configure(self, **settings: object) -> None:
        for key, value in settings.items():
            if value is not None and self.settings.get(key) != value and key not in self.own_settings:
                self.settings[key] = value
                if self.trains:
                    _nvtx.mark("config", **{key: value})

    def announce(self) -> None:
        self.trains = True
        dist: Any = sys.modules.get("torch.distributed")
        if dist and dist.is_available() and dist.is_initialized():
            _nvtx.mark("process", rank=dist.get_rank(), world_size=dist.get_world_size(), device=self.device)
        elif any(name in os.environ for name in _RANK_VARIABLES):
            _nvtx.mark("process", device=self.device)
        else:
            _nvtx.mark("process", rank=0, world_size=1, device=self.device)
        _nvtx.mark("config", **self.settings)
        if not _under_record:
            for text in list(self._introductions.values()):
                _nvtx.mark(text)

    def introduce(self, subject: str, text: str) -> None:
        """A mark that every capture needs, whenever it opens."""
        if self._introductions.get(subject) != text:
            self._introductions[subject] = text
            _nvtx.mark(text)

    def collect_values(self) -> None:
        if self.readback.has_copied:
            _effects.now().do(self.readback.poll)

    def work_begins(self) -> None:
        """Steps tile time, so a step need not begin until it is certain that there is one."""
        self.collect_values()
        if self._span is None and not self.marks_own_steps:
            self._begin_step()

    def begin_own_step(self) -> int:
        _patching.driver.interrupt()
        if self.marks_own_steps and self._span is not None:
            raise RuntimeError("ampscope.step() cannot be nested")
        self.marks_own_steps = True
        if self._span is None:
            self._begin_step()
        return self.step

    def mark_start(self) -> None:
        _nvtx.mark("start", ago_ns=time.monotonic_ns() - self._born)

    def begin_replay(self) -> None:
        self.will_replay = False
        if self._span is None:
            return
        self._end_replay()
        self.attempt += 1
        self.backwards = 0
        _run_all(self.at_replay)
        self._replay_span = _nvtx.start(f"replay step={self.step} attempt={self.attempt}")

    def _end_replay(self) -> None:
        if self._replay_span is not None:
            _nvtx.end(self._replay_span)
            self._replay_span = None

    def _begin_step(self) -> None:
        if self.step == 0:
            self.mark_start()
            _run_all(self.at_first_step)
        self._span = _effects.now().start_numbered("step n=", self.current_step)
        self.thread = threading.get_ident()
        # nsys keeps only what falls inside its capture range, which may open at any step.
        if self.step < 2 or not _under_record:
            _effects.now().do(self.announce)

    def end_step(self) -> None:
        if self._span is None:
            return
        _run_all(self.at_step_end)
        self._end_replay()
        self.attempt = 0
        _nvtx.end(self._span)
        self._span = None
        held, self._held = self._held, []
        if not self._reports_own:
            for report in held:
                report()
        if self.step <= 2 and self.backwards:
            self._configure_sizes()
        self.backwards_in_last_step, self.backwards = self.backwards, 0
        _effects.now().do(self._count_step)

    def _count_step(self) -> None:
        self.step += 1

    def _configure_sizes(self) -> None:
        sizes = {"accumulate": math.ceil(self.micro_batches / self.passes_per_batch)}
        # A batch may serve several backward passes, and a loop may fetch ahead.
        batches = min(sum(self.batches.values()) or self.micro_batches, self.backwards)
        # Two loaders may give different samples, or two halves of the same ones.
        if self.batch_size and self.data_parallel_ranks and len(self.batches) <= 1:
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
            _nvtx.mark("update", step=step, attempt=attempt or None, scaler=scaler, **fields)

        attempt = self.attempt
        self._reports_own = True
        self.readback.request([snapshot(scalar) for scalar in scalars], publish)


@contextlib.contextmanager
def pause(name: str) -> Iterator[None]:
    """An evaluation or a checkpoint. A thread that saves in the background holds nothing up."""
    if not job.trains or threading.get_ident() != job.thread:
        yield
        return
    span = _nvtx.start(name)
    was_paused, job.is_paused = job.is_paused, True
    try:
        yield
    finally:
        job.is_paused = was_paused
        _nvtx.end(span)


class Marked:
    """A phase or a pause that the job marks itself."""

    def __init__(self, inner: contextlib.AbstractContextManager[None]) -> None:
        self._inner = inner

    def __enter__(self) -> None:
        _patching.driver.interrupt()
        self._inner.__enter__()

    def __exit__(self, *error: Any) -> None:
        _patching.driver.interrupt()
        self._inner.__exit__(*error)


spool = os.environ.get("AMPSCOPE_SPOOL")
_under_record = spool is not None
job = Job()
_forks.reset_in_children(job)
_forks.reset_in_children(_phases)
_progress.keep(
    job,
    live=("step", "settings", "own_settings", "rounding_samples", "flat_shards", "_introductions"),
    mirrored=("in_backward",),
)
_progress.keep(_phases)
atexit.register(_patching.shielded(lambda: job.readback.drain()))
