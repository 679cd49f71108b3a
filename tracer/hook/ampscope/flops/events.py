"""Turns the events of PyTorch's profiler into rows.

Inside a compiled graph the profiler sees only the kernels that Inductor did not write itself, and cannot tell
which of them compute again. So those events give way to the rows of the graph.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

from .rows import Row, Tally, takes_matrices, with_values

_GRAPH = "ampscope graph "
_CONVOLUTION_NODE = "ConvolutionBackward0"
_PRODUCTS = frozenset(("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"))
_PRODUCT_NODES = frozenset(("MmBackward0", "AddmmBackward0", "BmmBackward0", "BaddbmmBackward0"))

# Autograd numbers its nodes on each thread.
_NodeId = tuple[int, int]


class _Convolution(NamedTuple):
    """The arguments that are no tensors, which the profiler does not record."""

    forward: tuple[object, ...]
    backward: tuple[object, ...]


def _convolution_of(node: Any) -> _Convolution:
    geometry = [list(sizes) for sizes in (node._saved_stride, node._saved_padding, node._saved_dilation)]
    wanted = [following is not None for following, _ in node.next_functions[:2]]
    settings = tuple(map(str, (*geometry, node._saved_transposed)))
    return _Convolution(("", "", "", *settings), ("", "", "", "", *settings, "", "", str([*wanted, False])))


@dataclasses.dataclass
class _Node:
    """A node that ran in the backward pass."""

    name: str
    id: _NodeId
    last_product: Row | None = None


class _Scope(NamedTuple):
    pass_: str
    within: Row | None = None
    node: _Node | None = None
    # The rows of the compiled graph that runs.
    graph: Tally | None = None


def _inside(outer: Row | None, row: Row) -> Row:
    return row._replace(within=_inside(outer, row.within) if row.within else outer)


class Reader:
    """For passes whose nodes may run in one another."""

    def __init__(self) -> None:
        self._pass_of_nodes = "backward"
        self._graphs: list[tuple[Tally, bool]] = []
        self._graph_of_node: dict[_NodeId, Tally] = {}
        self._products_seen: set[_NodeId] = set()
        # By autograd's number, and for one without gradients by the shapes of its input and its weight.
        self._convolutions: dict[object, _Convolution] = {}

    def name_for(self, graph: Tally, is_replay: bool) -> str:
        """Of a range that stands for a CUDA graph's replay, or for a compiled graph's forward pass."""
        self._graphs.append((graph, is_replay))
        return f"{_GRAPH}{len(self._graphs) - 1}"

    def learn_from(self, nodes: Iterable[Any]) -> None:
        for node in nodes:
            if node.name() == _CONVOLUTION_NODE:
                self._convolutions[node._sequence_nr()] = _convolution_of(node)

    def read(self, threads: list[list[Any]], pass_: str, creates_graph: bool) -> Tally:
        """A backward pass that creates a graph is the forward pass of the one that follows it."""
        self._pass_of_nodes = "forward" if creates_graph else "backward"
        pass_ = "forward" if creates_graph else pass_
        tally = Tally()
        nodes: list[_Node] = []
        for events in threads:
            scopes, handles = [_Scope(pass_)], []
            for event in events:
                if event.kind() == "push":
                    scopes.append(self._enter(event, scopes[-1], tally, nodes))
                    handles.append(event.handle())
                # An asynchronous collective's range ends on another thread, and so never here.
                while event.kind() == "pop" and event.handle() in handles:
                    del scopes[-1], handles[-1]
        for node in nodes:
            self._add_what_it_implies(node, tally)
        return tally

    def _enter(self, event: Any, scope: _Scope, tally: Tally, nodes: list[_Node]) -> _Scope:
        name, sequence = event.name(), event.sequence_nr()
        if scope.graph is not None:
            if name == "CompiledFunction":
                self._graph_of_node[event.thread_id(), sequence] = scope.graph
            return scope
        if name.startswith(_GRAPH):
            graph, is_replay = self._graphs[int(name.removeprefix(_GRAPH))]
            for row, count in graph.items():
                if is_replay:
                    tally[_inside(scope.within, row)] += count
                elif row.pass_ != "backward":
                    pass_ = row.pass_ if row.pass_ == "recomputed" else scope.pass_
                    tally[row._replace(pass_=pass_, within=scope.within)] += count
            return scope._replace(graph=graph)
        if name.startswith("autograd::engine::"):
            return _Scope(self._pass_of_nodes, scope.within)
        if name.startswith("aten::"):
            return self._enter_operator(event, scope, tally)
        if name in _PRODUCT_NODES or name in (_CONVOLUTION_NODE, "CompiledFunctionBackward"):
            nodes.append(_Node(name, (event.fwd_thread_id(), sequence)))
            return scope._replace(node=nodes[-1], graph=Tally() if name.startswith("Compiled") else None)
        # Skip annotations, whose names have a space, and PyTorch's own nodes, such as MmBackward0.
        if " " in name or (name.rstrip("0123456789").endswith("Backward") and name[-1].isdigit()):
            return scope
        row = Row(scope.pass_, name, tuple(map(tuple, event.shapes())), (), scope.within)
        tally[row] += 1
        return scope._replace(within=row)

    def _enter_operator(self, event: Any, scope: _Scope, tally: Tally) -> _Scope:
        name, sequence = event.name(), event.sequence_nr()
        # An operator has a number only where gradients are on.
        if scope.pass_ == "backward" and sequence >= 0:
            scope = scope._replace(pass_="recomputed")
        shapes = tuple(map(tuple, event.shapes()))
        if not takes_matrices(shapes):
            return scope
        values: tuple[object, ...] = ()
        if name == "aten::convolution":
            values = (sequence,)
        elif name == "aten::convolution_backward" and scope.node and scope.node.id[1] in self._convolutions:
            known = self._convolutions[shapes[1:3]] = self._convolutions[scope.node.id[1]]
            values = known.backward
        row = Row(scope.pass_, name, shapes, values, scope.within)
        if name in _PRODUCTS:
            self._products_seen.add((event.thread_id(), sequence))
            if scope.node:
                scope.node.last_product = row
        tally[row] += 1
        return scope._replace(within=row)

    def _add_what_it_implies(self, node: _Node, tally: Tally) -> None:
        if node.name == "CompiledFunctionBackward":
            unknown = Tally([Row("backward", node.name)])
            for row, count in self._graph_of_node.get(node.id, unknown).items():
                if row.pass_ == "backward":
                    tally[row] += count
        elif node.name in _PRODUCT_NODES and node.last_product and node.id not in self._products_seen:
            # The forward product ran outside any module. It has the same FLOPs as each of its gradients.
            self._products_seen.add(node.id)
            tally[node.last_product._replace(pass_="forward", within=None)] += 1

    def completed(self, tally: Tally) -> Tally:
        """A convolution's settings are known only from its backward pass."""

        def values_of(row: Row) -> tuple[object, ...]:
            if row.name != "aten::convolution" or len(row.values) != 1:
                return row.values
            known = self._convolutions.get(row.values[0]) or self._convolutions.get(row.shapes[:2])
            return known.forward if known else ()

        return with_values(tally, values_of)
