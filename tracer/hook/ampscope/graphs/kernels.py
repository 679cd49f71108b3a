"""Says which module each kernel of Inductor's works for, from the Python that Inductor wrote to launch them.

A kernel that reads a module's weight, or writes that weight's gradient, is that module's. Any other is of the
innermost module that holds the kernels before and after it, as attention lies between its projections.
Inductor's own comments would not do: their names repeat in each checkpoint, and lack the backward pass.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_CALL = re.compile(r"^( +|)def call\(.*\n", re.MULTILINE)
_LAUNCH = re.compile(r" +(?:(\w+) = )?((?:cpp_|triton_|extern_kernels\.|torch\.ops\.)[\w.]+|\w+\.run)\((.*)")
_CAST = re.compile(r"fused__to_copy(_t|_permute|_transpose)?_\d+")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_VIEW = re.compile(r"reinterpret_tensor\((\w+), \([^)]*\), \([^)]*\), [^)]*\)")


class Launch(NamedTuple):
    line: int
    # The places, among the graph's inputs, of those that it reads or writes the gradient of.
    inputs: frozenset[int]


def _gradients_in(statement: str, places: Mapping[str, int]) -> dict[str, int]:
    """A backward graph returns a gradient, or None, for each input."""
    results = _VIEW.sub(r"\1", statement.partition("(")[2]).split(", ")
    inputs = (f"primals_{number}" for number in range(1, len(results) + 1))
    return {own: places[name] for own, name in zip(results, inputs) if name in places and own != "None"}


def launches_in(source: str, sources: Mapping[str, int], is_backward: bool) -> list[Launch]:
    """`sources` are those of a PrintedGraph, whose names Inductor keeps for what it is given."""
    start = _CALL.search(source)
    if not start:
        return []
    first = source.count("\n", 0, start.end()) + 1
    lines = source[start.end() :].split("\n")
    end = next(at for at, line in enumerate(lines) if line.lstrip().startswith("return "))
    known = {**sources, **(_gradients_in(lines[end], sources) if is_backward else {})}
    launches = []
    for number, line in enumerate(lines[:end], first):
        if launch := _LAUNCH.match(line):
            names = _NAME.findall(f"{launch[1] or ''} {launch[3]}")
            inputs = frozenset(known[name] for name in names if name in known)
            launches.append(Launch(number, inputs))
            if len(inputs) == 1 and _CAST.search(launch[2]):
                known.update({name: min(inputs) for name in names if name.startswith("buf")})
    return launches


def _holder_of(paths: Sequence[str]) -> str:
    levels = zip(*(path.split(".") for path in paths))
    return ".".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels))


def modules_by_line(launches: Sequence[Launch], owners: Mapping[int, str]) -> dict[int, str]:
    """`owners` has the module of each input that is a weight. An empty path stands for none."""
    paths = [[owners[place] for place in launch.inputs if place in owners] for launch in launches]
    modules: dict[int, str] = {}
    before: list[str] = [""]
    waiting: list[Launch] = []
    for launch, own in zip(launches, paths):
        if not own:
            waiting.append(launch)
            continue
        modules.update((each.line, _holder_of([*before, *own])) for each in waiting)
        modules[launch.line] = _holder_of(own)
        before, waiting = own, []
    modules.update((each.line, "") for each in waiting)
    return modules
