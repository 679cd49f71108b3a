"""What an evaluation holds from batch to batch. One that keeps its outputs leaks within a single step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..core import forks
from ..core.containment import contained
from ..core.job import job
from . import allocator

# A reading takes about 0.1 ms, so after this many batches only one in as many has one.
_ALL_READ = 16
_FEWEST_RISES = 2
_LEAST_SHARE_OF_RISES = 0.75


class Kept(NamedTuple):
    size: int
    batches: int
    has_graph: bool


class Evaluation:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # The step, and its backward passes so far. A model may also be trained in evaluation mode.
        self._place: tuple[int, int] | None = None
        self._model, self._has_graph = "", False
        self._batches = self._readings = self._rises = self._first = self._last = self._last_batch = 0

    def model_called(self, name: str, kwargs: Mapping[str, Any]) -> None:
        """The cache of keys and values grows with each token that is generated, and is meant to."""
        if job.device is None or kwargs.get("past_key_values") is not None:
            return
        if self._place != (job.step, job.backwards):
            self.reset()
            self._place, self._model = (job.step, job.backwards), name
            self._has_graph = torch.is_grad_enabled()
        if name != self._model:
            return
        self._batches += 1
        # From the second batch on, the loop's variables hold the last one's outputs.
        if self._batches > 1 and (self._batches <= _ALL_READ or self._batches % _ALL_READ == 0):
            with contained("an evaluation's memory"):
                self._add(allocator.read(job.device).allocated)

    def ends(self) -> None:
        self._place = None

    def _add(self, held: int) -> None:
        if self._readings:
            self._rises += held > self._last
        else:
            self._first = held
        self._readings += 1
        self._last, self._last_batch = held, self._batches

    def kept(self) -> Kept | None:
        """By the evaluation that is under way, if what it holds has grown with most of its batches."""
        is_steady = self._rises >= max(_FEWEST_RISES, _LEAST_SHARE_OF_RISES * (self._readings - 1))
        if self._place == (job.step, job.backwards) and is_steady and self._last > self._first:
            return Kept(self._last - self._first, self._last_batch - 2, self._has_graph)
        return None


evaluation = Evaluation()
forks.reset_in_children(evaluation)
