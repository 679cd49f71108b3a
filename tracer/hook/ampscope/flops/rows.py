"""Equal calls of an operator make one row of the mark `operators`."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import NamedTuple

from ..core import nvtx
from ..core.job import job

Shape = tuple[int, ...]
# A text of NVTX's holds 64 KiB.
_ROWS_IN_A_MARK = 100
_MOST_ARGUMENTS = 16


class Row(NamedTuple):
    pass_: str
    name: str
    shapes: tuple[Shape, ...] = ()
    values: tuple[object, ...] = ()
    # The Row of its caller.
    within: Row | None = None


Tally = collections.Counter[Row]


def takes_matrices(shapes: tuple[tuple[object, ...], ...]) -> bool:
    """Only an operator of two matrices can multiply."""
    return sum(len(shape) > 1 for shape in shapes) > 1


def with_values(tally: Tally, values_of: Callable[[Row], tuple[object, ...]]) -> Tally:
    def completed(row: Row) -> Row:
        return row._replace(values=values_of(row), within=row.within and completed(row.within))

    result = Tally()
    for row, count in tally.items():
        result[completed(row)] += count
    return result


def publish(tally: Tally) -> None:
    indices: dict[Row, int] = {}
    texts: list[tuple[str, str]] = []

    def index_of(row: Row) -> int:
        if row not in indices:
            within = index_of(row.within) if row.within else ""
            shapes = "|".join("x".join(map(str, shape)) for shape in row.shapes[:_MOST_ARGUMENTS])
            values = "|".join(map(str, row.values[:_MOST_ARGUMENTS]))
            indices[row] = len(texts)
            texts.append(
                (str(len(texts)), f"{row.pass_};{tally[row]};{within};{shapes};{values};{row.name:.200}")
            )
        return indices[row]

    for row in tally:
        index_of(row)
    for first in range(0, len(texts), _ROWS_IN_A_MARK):
        text = nvtx.text("operators", **dict(texts[first : first + _ROWS_IN_A_MARK]))
        job.introduce(f"operators {first}", text)
