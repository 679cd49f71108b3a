"""The places at which --fingerprint reads a tensor, and the search for those of a backward pass."""

from __future__ import annotations

import collections
import dataclasses
from typing import Any, NamedTuple

import torch

from ..loop import module_times

LOSS = "(loss)"


class Site(NamedTuple):
    """tracer/records/tensor_digest.hpp has the roles."""

    role: str
    module: str
    name: str | None = None
    slot: int = 0


@dataclasses.dataclass(eq=False)
class Call:
    """Of a module or a compiled function. It owns the nodes that it makes outside the calls of its parts."""

    module: str
    compiled: bool = False

    def site(self, role: str, slot: int) -> Site:
        return Site(role, self.module, "(compiled)" if self.compiled else None, slot)


# For each of autograd's nodes, by the index among its gradients.
Sites = dict[Any, dict[int, Site]]
_OUTSIDE_MODULES = Call(LOSS)


def site_of_parameter(role: str, name: str) -> Site:
    return Site(role, name.rpartition(".")[0] or name, name)


def _order_of(node: Any) -> int:
    """The order of creation. A leaf comes first, although autograd gives its node the highest number."""
    return -1 if hasattr(node, "variable") else node._sequence_nr()


def _numbered(role: str, borders: dict[Call, dict[tuple[Any, int], Any]]) -> Sites:
    """Slots follow the order of the forward pass, which a cast more or less does not change."""
    sites: Sites = collections.defaultdict(dict)
    for call, orders in borders.items():
        for slot, (node, index) in enumerate(sorted(orders, key=orders.__getitem__)):
            sites[node][index] = call.site(role, slot)
    return sites


def sites_in_graph(
    roots: list[Any], is_inner: bool, turns: module_times.Turns[Call], names: dict[int, str]
) -> tuple[Sites, Sites]:
    """Where a gradient passes from one call to another: among those that nodes get, and those they make."""

    def maker_of(node: Any) -> Call:
        return turns.maker_of(node) or _OUTSIDE_MODULES

    entering: dict[Call, dict[tuple[Any, int], Any]] = collections.defaultdict(dict)
    leaving: dict[Call, dict[tuple[Any, int], Any]] = collections.defaultdict(dict)
    of_weights: Sites = {}
    for node in module_times.nodes_behind(roots):
        for index, (following, place) in enumerate(node.next_functions):
            leaf = getattr(following, "variable", None)
            if isinstance(leaf, torch.nn.Parameter):
                if id(leaf) in names:
                    of_weights[following] = {0: site_of_parameter("weight_gradient", names[id(leaf)])}
            elif leaf is not None or (following is not None and maker_of(following) is not maker_of(node)):
                leaving[maker_of(node)][node, index] = _order_of(following), place, _order_of(node), index
                if leaf is None:
                    entering[maker_of(following)][following, place] = _order_of(following), place
    roots = [root for root in roots if root.grad_fn is not None]
    for root in roots:
        entering[maker_of(root.grad_fn)][root.grad_fn, root.output_nr] = (
            _order_of(root.grad_fn),
            root.output_nr,
        )
    given = _numbered("output_gradient", entering)
    # A pass that begins at more than a loss is given its gradient, as a pipeline's stage is by the next.
    for slot, root in enumerate(roots):
        if root.numel() > 1 and not is_inner:
            given[root.grad_fn][root.output_nr] = maker_of(root.grad_fn).site("received", slot)
    return {**given, **of_weights}, _numbered("input_gradient", leaving)
