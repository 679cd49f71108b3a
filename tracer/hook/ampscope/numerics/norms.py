"""The gradient norm of an update: from the job's own clipping, or else measured on sampled steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

import torch

from ..core import forks
from ..core.job import job, world_size
from ..core.probes import Watch
from ..core.readback import can_read, snapshot
from ..fingerprints.tensors import fingerprinter


class Norm(NamedTuple):
    value: Any = None  # A snapshot.
    limit: float | None = None
    # Joining the shards' norms would take a collective, so the report does it.
    is_part: bool = False


NO_NORM = Norm()


def _parts_of(tensor: Any) -> int:
    """How many different pieces of it the ranks hold."""
    if not hasattr(tensor, "placements"):
        return 1
    sizes = tensor.device_mesh.shape
    return math.prod(
        size for size, placement in zip(sizes, tensor.placements) if not placement.is_replicate()
    )


def _stages() -> int:
    stages = job.settings.get("stages")
    return stages if isinstance(stages, int) else 1


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Each with the ids of its weights, if the call shows them. A job may clip parts of its model apart.
        self.norms: list[tuple[Norm, Set[int]]] = []
        self._last_total: Any = None

    def clipped(self, total: Any, limit: Any, weights: Sequence[Any] = ()) -> None:
        if job.capture:
            return job.capture.defer(self.clipped, total, limit, weights)
        # Experts and dense weights are clipped in two calls, by one norm that covers both.
        if self.norms and total is self._last_total:
            return
        self._last_total = total
        value, parts = snapshot(getattr(total, "_local_tensor", total), is_final=True), _parts_of(total)
        if parts > 1 and any(getattr(placement, "norm_type", 2) != 2 for placement in total.placements):
            return
        if value is None:
            return
        # Frameworks that only log the norm clip it at infinity.
        is_limit = isinstance(limit, (int, float)) and 0 < limit < math.inf
        if is_limit and job.step <= 2:
            job.configure(max_grad_norm=limit)
        if parts > 1:
            value = value * math.sqrt(parts * _stages() / world_size())
        norm = Norm(value, limit if is_limit else None, parts > 1)
        own = set(map(id, weights))
        if not self.norms or self._replaces_earlier(own):
            self.norms.append((norm, own))

    def _replaces_earlier(self, own: Set[int]) -> bool:
        """Whether a new norm replaces earlier ones of its weights: not if they clipped, or cover more."""
        rivals = [each for each in self.norms if not (own and each[1] and own.isdisjoint(each[1]))]
        if any(norm.limit is not None or len(others) > len(own) > 0 for norm, others in rivals):
            return False
        self.norms = [each for each in self.norms if not any(each is rival for rival in rivals)]
        return True

    def measure(self, weights: list[Any], scale: Any = None) -> None:
        """`scale` is that of gradients which a fused optimizer has yet to unscale."""
        by_parts: dict[int, list[Any]] = {}
        for weight in weights:
            if weight.grad is None:
                continue
            local = getattr(weight.grad, "_local_tensor", weight.grad)
            if not (can_read(local) and local.is_floating_point()):
                return
            by_parts.setdefault(_parts_of(weight.grad) * job.flat_shards * _stages(), []).append(
                local.detach()
            )
        if len({gradient.device for gradients in by_parts.values() for gradient in gradients}) != 1:
            return
        is_part = max(by_parts) > 1
        squares: Any = 0
        for parts, gradients in by_parts.items():
            kind = torch.promote_types(gradients[0].dtype, torch.float32)
            norms = torch.stack(torch._foreach_norm(gradients, 2, dtype=kind))
            squares = squares + norms.square().sum() * (parts / world_size() if is_part else 1)
        norm = squares.sqrt()
        self.norms = [
            (Norm(snapshot(norm if scale is None else norm / scale.reshape(())), None, is_part), set())
        ]

    def take(self) -> Norm:
        if len(self.norms) < 2:
            return self.norms.pop()[0] if self.norms else NO_NORM
        norms, self.norms = [norm for norm, _ in self.norms], []
        if any(norm.is_part != norms[0].is_part for norm in norms):
            return NO_NORM
        return Norm(sum(norm.value**2 for norm in norms) ** 0.5, None, norms[0].is_part)


state = State()
forks.reset_in_children(state)
before_clipping: list[Callable[[], None]] = []


def _clipping_begins() -> None:
    for callback in before_clipping:
        callback()


def clip_with_norm(parameters: Any, max_norm: Any, total_norm: Any, *args: Any, **kwargs: Any) -> None:
    _clipping_begins()
    # A generator must stay unread.
    weights = parameters if isinstance(parameters, (list, tuple)) else ()
    state.clipped(total_norm, max_norm, weights)
    if job.samples.tensors:
        fingerprinter.clipping_begins(weights)


def clip(parameters: Any, max_norm: Any, *args: Any, **kwargs: Any) -> Watch:
    """For a function that returns the norm."""
    _clipping_begins()
    state.clipped((yield), max_norm)
