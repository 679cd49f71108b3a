"""Tells whether a loss is a spike as soon as it is known.

It is the rule of analyzers/numerics/spikes.cpp, less what needs later steps. tests/spike_vectors.tsv holds
both to the same answers.
"""

from __future__ import annotations

import collections
import math
import statistics

_FEWEST = 8
_WINDOW = 128


def _deviation(values: list[float]) -> float:
    """From the differences between neighbours, which a falling trend does not inflate."""
    squares = sorted((after - before) * (after - before) for before, after in zip(values, values[1:]))
    # An outlier that came too early to be judged makes two differences that dwarf the rest.
    rest = sum(squares[:-2])
    total = rest if squares[-1] > 1000 * rest > 0 else sum(squares)
    # Few values underestimate it.
    return math.sqrt(total / (2 * len(squares))) * (1 + 4 / len(values))


class LossWatch:
    def __init__(self) -> None:
        self._calm: collections.deque[float] = collections.deque(maxlen=_WINDOW)
        self._first: list[float] = []
        self._in_a_row = 0

    def stands_out(self, loss: float) -> bool:
        """Call it with each finite loss, in order."""
        if len(self._first) < 3:
            self._first.append(loss)
        if len(self._calm) >= _FEWEST and self._is_far_above_level(loss):
            self._in_a_row += 1
            if self._in_a_row >= len(self._calm):
                # The loss has a new level, against which later spikes are judged.
                self._calm.clear()
            return True
        self._in_a_row = 0
        self._calm.append(loss)
        if len(self._calm) == _FEWEST:
            self._drop_early_outliers()
        return False

    def _is_far_above_level(self, loss: float) -> bool:
        values = list(self._calm)
        level = statistics.median(values[-9:])
        # A loss that starts at 0, as in reinforcement learning, is a penalty that is meant to grow.
        floor = 0.1 if abs(self._first[0]) < 1e-5 else 0
        least_rise = max(0.1 * abs(level), 0.02 * abs(statistics.median(self._first)), floor)
        if loss - level <= least_rise or loss - level <= 6 * _deviation(values):
            return False
        # A small loss varies by factors, with a long tail that six deviations do not cover.
        if min(values) <= 0 or loss > (1000 if len(values) < _WINDOW else 10) * max(values):
            return True
        return math.log(loss / level) > 5 * _deviation([math.log(value) for value in values])

    def _drop_early_outliers(self) -> None:
        """They came too early to be judged, and would hide later spikes."""
        if min(self._calm) > 0:
            limit = 100 * max(self._calm[0], statistics.median(self._calm))
            self._calm = collections.deque((each for each in self._calm if each <= limit), maxlen=_WINDOW)
