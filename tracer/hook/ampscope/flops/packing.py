"""Attention over sequences that are packed into one, whose FLOPs depend on their offsets."""

from __future__ import annotations

import collections
import statistics
from collections.abc import Callable
from typing import Any

from ..core.job import job
from ..core.readback import Values, can_read, snapshot
from .rows import Row, Tally, with_values


def is_attention(name: str) -> bool:
    return "attn" in name or "attention" in name


class Offsets:
    def __init__(self) -> None:
        self._pairs: dict[tuple[int, int], tuple[Any, Any]] = {}

    def add(self, of_queries: Any, of_keys: Any) -> None:
        if can_read(of_queries) and can_read(of_keys) and of_queries.shape == of_keys.shape:
            self._pairs[id(of_queries), id(of_keys)] = of_queries, of_keys

    def complete(self, tally: Tally, then: Callable[[Tally], None]) -> None:
        """Gives each such row its pairs of a query and a key, once the device has counted them."""
        if not self._pairs:
            return then(tally)
        shapes = [tuple(queries.shape) for queries, _ in self._pairs.values()]
        sums = [(queries.diff().float() * keys.diff()).sum() for queries, keys in self._pairs.values()]

        def arrived(values: Values) -> None:
            # A row has only the shape of its offsets, and stands for all calls with that shape.
            by_shape = collections.defaultdict(list)
            for shape, pairs in zip(shapes, values):
                if pairs is not None:
                    by_shape[shape].append(pairs)

            def values_of(row: Row) -> tuple[object, ...]:
                known = [by_shape[shape] for shape in row.shapes if shape in by_shape]
                return (statistics.fmean(known[0]),) if known and is_attention(row.name) else row.values

            then(with_values(tally, values_of))

        job.readback.request(list(map(snapshot, sums)), arrived)
