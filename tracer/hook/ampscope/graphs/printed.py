"""Reads a graph as AOTAutograd prints it, because only that text is left when a graph comes from a cache.

A joint graph has both passes before they are cut apart, so it has each operator once, whatever is computed
again. An operator is of the backward pass if it depends on a tangent.
"""

from __future__ import annotations

import ast
import collections
import functools
import math
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ..flops.packing import is_attention
from ..flops.rows import Row, Shape, Tally, takes_matrices

_TYPED = re.compile(r'(\w+): "([^"]*)"')
_TENSOR = re.compile(r"\w+\[([^\]]*)\]")
_ASSIGNMENT = re.compile(r'^ +(\w+)(?:: "[^"\n]*")? = (.*?)(?:;  .*)?$', re.MULTILINE)
_INPUT = re.compile(r"primals_\d+|arg\d+_1")
_INPUT_PLACE = re.compile(r'(\w+): "[^"]*",? +# .*?PlainAOTInput\(idx=(\d+)\)')
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.(\w+)")
# These call the operator that is among their arguments.
_CALLERS = re.compile(r"higher_order::(auto_functionalized|with_effects|run_\w+_rng_state)")
_SIZE_FUNCTIONS = {
    "__builtins__": {},
    **{"Max": max, "Min": min, "Mod": operator.mod, "PythonMod": operator.mod, "ToFloat": float},
    **{"CeilToInt": math.ceil, "FloorToInt": math.floor, "TruncToInt": math.trunc},
    **{"IntTrueDiv": operator.truediv, "FloatTrueDiv": operator.truediv},
}


class _Call(NamedTuple):
    name: str
    is_backward: bool
    # For each argument, its sizes as expressions.
    sizes: tuple[tuple[str, ...], ...] = ()
    values: tuple[str, ...] = ()


@functools.lru_cache(4096)
def _sizes_in(kind: str) -> tuple[str, ...]:
    """Of a type such as f32[4, 2*s0][2*s0, 1]cpu."""
    if not (tensor := _TENSOR.match(kind)):
        return ()
    sizes: Any = ast.parse(f"[{tensor[1]}]", mode="eval").body
    return tuple(map(ast.unparse, sizes.elts))


def _operator_name(expression: ast.expr) -> str | None:
    found = isinstance(expression, ast.Attribute) and _OPERATOR.match(ast.unparse(expression))
    return f"{found[1]}::{found[2]}" if found else None


def _arguments_of(call: ast.Call) -> Iterator[ast.expr]:
    """A Triton kernel has its own in a dict. Of a list of tensors, the first stands for all."""
    for each in (*call.args, *(keyword.value for keyword in call.keywords)):
        if isinstance(each, ast.Dict):
            yield from each.values
        elif isinstance(each, ast.List) and each.elts and isinstance(each.elts[0], ast.Name):
            yield each.elts[0]
        else:
            yield each


class PrintedGraph:
    def __init__(self, text: str, inputs: int) -> None:
        # Each subgraph is a class inside the first.
        own, *subgraphs = re.split(r"^ +class ", text, flags=re.MULTILINE)
        own = re.sub(r"^ *#.*\n", "", own, flags=re.MULTILINE)
        self._types = dict(_TYPED.findall(own))
        self._calls: collections.Counter[_Call] = collections.Counter()
        self._offsets: list[list[int]] = []
        # The place of each input among the arguments of the compiled function. A DTensor's has its part.
        self.places = {name: int(place) for name, place in _INPUT_PLACE.findall(own)}
        names = list(filter(_INPUT.fullmatch, self._types))
        if not self.places and len(names) == inputs:
            self.places = {name: place for place, name in enumerate(names)}
        # Likewise for each value that is made of one input alone, such as a weight in another type.
        self.sources = dict(self.places)

        backward = {name for name in self._types if name.startswith("tangents_")}
        tensors = {name for name, kind in self._types.items() if _TENSOR.match(kind)}
        for name, expression in _ASSIGNMENT.findall(own):
            used = _NAME.findall(expression)
            if not backward.isdisjoint(used):
                backward.add(name)
            sources = {self.sources.get(each) for each in used if each in tensors}
            if len(sources) == 1 and (source := sources.pop()) is not None:
                self.sources[name] = source
            if _OPERATOR.match(expression) and takes_matrices(tuple(map(self._sizes_of, used))):
                self._add_call(expression, name in backward)
        # How often a subgraph runs is not known, so its operators have no shapes.
        for space, name in set(_OPERATOR.findall("".join(subgraphs))):
            self._calls[_Call(f"{space}::{name}", False)] = 1

    def _sizes_of(self, name: str) -> tuple[str, ...]:
        return _sizes_in(self._types.get(name, ""))

    def _add_call(self, expression: str, is_backward: bool) -> None:
        # The repr of a device or of a kernel's settings need not be Python.
        call: Any = ast.parse(re.sub(r"<[^<>]*>", "None", expression), mode="eval").body
        name, arguments = _operator_name(call.func) or "", list(_arguments_of(call))
        if _CALLERS.match(name):
            place, name = next(
                (at, own) for at, each in enumerate(arguments) if (own := _operator_name(each))
            )
            arguments = arguments[place + 1 :]
        names = [each.id if isinstance(each, ast.Name) else "" for each in arguments]
        values = tuple(map(ast.unparse, arguments)) if name.startswith("aten::convolution") else ()
        values = tuple("" if own else value for own, value in zip(names, values))
        self._calls[_Call(name, is_backward, tuple(map(self._sizes_of, names)), values)] += 1
        if is_attention(name) and not is_backward:
            offsets = [own for own in names if self._types.get(own, "").startswith("i32")]
            if len(offsets) > 1 and self.places.keys() >= set(offsets[:2]):
                self._offsets.append([self.places[own] for own in offsets[:2]])

    def offsets_among(self, arguments: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        """Of the queries and the keys of each attention over packed sequences."""
        return ((arguments[queries], arguments[keys]) for queries, keys in self._offsets)

    def _symbols_in(self, arguments: Sequence[Any]) -> dict[str, int]:
        symbols = {}
        for name, place in self.places.items():
            kind, given = self._types[name], arguments[place]
            if kind.startswith("Sym(") and isinstance(given, int):
                symbols[kind[4:-1]] = given
            elif type(given) in (torch.Tensor, torch.nn.Parameter):
                symbols.update(zip(_sizes_in(kind), given.shape))
        return {name: value for name, value in symbols.items() if name.isidentifier()}

    def rows_for(self, arguments: Sequence[Any], forward: str) -> Tally:
        """A call whose sizes depend on the data has no shapes."""
        symbols = self._symbols_in(arguments)

        @functools.cache
        def shape_of(sizes: tuple[str, ...]) -> Shape:
            return tuple(
                int(size if size.isdigit() else eval(size, _SIZE_FUNCTIONS, symbols)) for size in sizes
            )

        tally = Tally()
        for call, count in self._calls.items():
            try:
                shapes = tuple(map(shape_of, call.sizes))
            except NameError:
                shapes = ()
            tally[Row("backward" if call.is_backward else forward, call.name, shapes, call.values)] += count
        return tally
