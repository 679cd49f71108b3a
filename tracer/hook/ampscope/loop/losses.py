"""The loss of an update: the sum over the backward passes whose gradients it applies."""

from __future__ import annotations

import collections
import functools
import operator
import weakref
from typing import Any, NamedTuple

import torch

from ..core.job import job
from ..core.readback import JobsTrace, snapshot
from .loss_parts import LossParts

_MOST_WAITING = 64
_MOST_PARTS = 64


class Loss(NamedTuple):
    value: Any = None  # A snapshot.
    # A snapshot of the count that the value is a sum over, or None if the value is the loss itself.
    tokens: Any = None
    name: str | None = None


def value_of(loss: Any) -> Any:
    """A snapshot. Of a DTensor, one whose mean over the ranks is the whole."""
    if not hasattr(loss, "_local_tensor"):
        return snapshot(loss)
    local = loss._local_tensor
    # The result of a functional collective is a wrapper, and must not be read before its wait.
    value = snapshot(local.elem if getattr(local, "completed", False) else local)
    for ranks, placement in zip(loss.device_mesh.shape, loss.placements):
        reduction = getattr(placement, "reduce_op", None)
        if value is None or not (placement.is_replicate() or reduction in ("sum", "avg")):
            return None
        value = value * ranks if reduction == "sum" else value
    return value


def _sum_of(snapshots: list[Any]) -> Any:
    parts = [part for part in snapshots if part is not None]
    # One kernel for all micro-batches, and not one for each.
    if len(parts) > 2 and len({getattr(part, "device", None) for part in parts} - {None}) == 1:
        on_host = sum(part for part in parts if type(part) is float)
        return torch.stack([part for part in parts if type(part) is not float]).sum() + on_host
    return functools.reduce(operator.add, parts) if parts else None


class Losses:
    def __init__(self) -> None:
        self.passes = 0
        # Set by a framework that averages the gradients of its micro-batches.
        self.divisor: int | None = None
        self.parts = LossParts()
        self._values: list[Any] = []
        self._stated: list[Loss] = []
        # The passes since the model got its last batch, as long as they may be chunks of that batch's loss.
        self._chunks = 0
        self._refusals = JobsTrace.refusals
        # What a scaler has scaled may yet go to autograd.grad(), as for a gradient penalty.
        self._waiting: collections.deque[Any] = collections.deque(maxlen=_MOST_WAITING)
        self._results: collections.deque[weakref.ref[Any]] = collections.deque(maxlen=_MOST_WAITING)

    def state(self, value: Any, tokens: Any = None, name: str | None = None) -> None:
        """A framework's word for the loss of the passes so far, which stands in for their roots."""
        self._stated.append(Loss(value, tokens, name))

    def scaled(self, loss: Any, result: Any) -> None:
        if isinstance(loss, torch.Tensor):
            self._results.append(weakref.ref(result))
            self._waiting.append(value_of(loss))
            self.parts.add_pass(loss)

    def batch_begins(self) -> None:
        self._chunks = 0

    def _joins_chunks(self, root: Any) -> bool:
        """To save memory, a loss may run backward in chunks as far as the model's output.

        A last pass then takes their gradients through the model. It starts from that output, or from a custom
        function that returns the chunks' sum.
        """
        is_join = root.dim() > 0 or isinstance(root.grad_fn, torch.autograd.function.BackwardCFunction)
        chunks, self._chunks = self._chunks, 0 if is_join else self._chunks + 1
        if not is_join or chunks < 2 or job.passes_per_batch > 1:
            return False
        self.passes -= chunks
        return True

    def backward_begins(self, roots: list[Any], unscaled: bool, weight: Any = None) -> None:
        """A `weight` is the gradient that the root was given, such as the -1 of a Wasserstein critic."""
        self.passes += 1
        if (
            len(roots) == 1
            and isinstance(roots[0], torch.Tensor)
            and not self._joins_chunks(roots[0])
            and unscaled
        ):
            value = value_of(roots[0])
            if value is not None and weight is not None:
                factor = value_of(weight)
                value = None if factor is None else value * factor
            self._values.append(value)
            self.parts.add_pass(roots[0])
        if len(self._waiting) == 1:
            self._values.append(self._waiting.pop())
            self._results.clear()
        elif self._waiting:
            self._choose(roots)
        if len(self._values) > _MOST_PARTS:
            self._values = [_sum_of(self._values)]

    def _choose(self, roots: list[Any]) -> None:
        """A root that is no scaled loss itself was made of those that wait."""
        is_root = [any(result() is root for root in roots) for result in self._results]
        for chosen in is_root:
            value, result = self._waiting.popleft(), self._results.popleft()
            if chosen or not any(is_root):
                self._values.append(value)
            else:
                self._waiting.append(value)
                self._results.append(result)

    def take(self) -> Loss:
        """The next update begins with no passes."""
        # Where a value was refused, some parts of the loss may be missing.
        loss = self._total() if JobsTrace.refusals == self._refusals else Loss()
        self.parts.update_ends()
        self.discard()
        return loss

    def _total(self) -> Loss:
        if self._stated:
            values, tokens, names = zip(*self._stated)
            return Loss(_sum_of(list(values)), _sum_of(list(tokens)), next(filter(None, names), None))
        total = self._values[0] if len(self._values) == 1 else _sum_of(self._values)
        if total is None and self._waiting:
            total = _sum_of(list(self._waiting))
        return Loss(total if total is None or self.divisor in (None, 1) else total / self.divisor)

    def discard(self) -> None:
        self._values.clear()
        self._stated.clear()
        self._waiting.clear()
        self._results.clear()
        self.passes, self.divisor, self._chunks, self._refusals = 0, None, 0, JobsTrace.refusals
