"""What keeps a job from training for a while, such as checkpoints, evaluation and garbage collection."""

from __future__ import annotations

import atexit
import gc
from typing import Any

import torch

from ..core import forks, native
from ..core.containment import shielded
from ..core.job import job, pause
from ..core.probes import Probe, Watch
from ..fingerprints import moments
from . import operators, updates


class _Spans:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.compilation: int | None = None


_spans = _Spans()
forks.reset_in_children(_spans)


def _saving(may_hold_weights: bool) -> Watch:
    is_outermost = not job.is_paused
    with pause("checkpoint"):
        if may_hold_weights and is_outermost:
            moments.checkpoint_begins(updates.state.optimizers.values())
        yield


def checkpoint(*args: Any, **kwargs: Any) -> Watch:
    return _saving(may_hold_weights=True)


def _evaluation(*args: Any, **kwargs: Any) -> Watch:
    with pause("evaluation"):
        yield


def _rollouts(*args: Any, **kwargs: Any) -> Watch:
    with pause("rollouts"):
        yield


def _save(obj: Any = None, *args: Any, **kwargs: Any) -> Watch | None:
    # Pickling any tensor saves its storage.
    return None if torch.is_storage(obj) else _saving(may_hold_weights=not isinstance(obj, torch.Tensor))


def _compilation_begins(*args: Any, **kwargs: Any) -> None:
    operators.counter.compilation_begins()
    if job.trains and _spans.compilation is None:
        _spans.compilation = native.start("compilation")


def _compilation_ends(*args: Any, **kwargs: Any) -> None:
    operators.counter.compilation_ends()
    if _spans.compilation is not None:
        native.end(_spans.compilation)
        _spans.compilation = None


CHECKPOINT, SAVE, EVALUATION = Probe(checkpoint), Probe(_save), Probe(_evaluation)
ROLLOUTS = Probe(_rollouts)
COMPILATION_BEGINS, COMPILATION_ENDS = Probe(_compilation_begins), Probe(_compilation_ends)
PROBES = CHECKPOINT, SAVE, EVALUATION, COMPILATION_BEGINS, COMPILATION_ENDS


def install() -> None:
    gc.callbacks.append(native.collector_runs)
    atexit.register(shielded(gc.callbacks.remove), native.collector_runs)
    job.at_announcement.append(lambda: native.mark_collections(gc.get_count))
    job.configure(marks_pauses=1)
