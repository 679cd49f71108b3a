"""The loss of an update: the sum over the backward passes whose gradients it applies."""

from __future__ import annotations

import collections
import functools
import operator
import weakref
from typing import Any

import torch

from ..core.readback import JobsTrace, snapshot

_MOST_WAITING = 64
_MOST_PARTS = 64


class Losses:
    def __init__(self) -> None:
        self.passes = 0
        # Set by a framework that averages the gradients of its micro-batches.
        self.divisor: int | None = None
        self._parts: list[Any] = []
        self._refusals = JobsTrace.refusals
        # What a scaler has scaled may yet go to autograd.grad(), as for a gradient penalty.
        self._waiting: collections.deque[Any] = collections.deque(maxlen=_MOST_WAITING)
        self._results: collections.deque[weakref.ref[Any]] = collections.deque(maxlen=_MOST_WAITING)

    def scaled(self, loss: Any, result: Any) -> None:
        if isinstance(loss, torch.Tensor):
            self._results.append(weakref.ref(result))
            self._waiting.append(snapshot(loss))

    def backward_begins(self, roots: list[Any], unscaled: bool) -> None:
        self.passes += 1
        if unscaled and len(roots) == 1 and isinstance(roots[0], torch.Tensor):
            self._parts.append(snapshot(roots[0]))
        if len(self._waiting) == 1:
            self._parts.append(self._waiting.pop())
            self._results.clear()
        elif self._waiting:
            self._choose(roots)
        if len(self._parts) > _MOST_PARTS:
            self._parts.append(self._add_up())

    def _choose(self, roots: list[Any]) -> None:
        """A root that is no scaled loss itself was made of those that wait."""
        is_root = [any(result() is root for root in roots) for result in self._results]
        for chosen in is_root:
            value, result = self._waiting.popleft(), self._results.popleft()
            if chosen or not any(is_root):
                self._parts.append(value)
            else:
                self._waiting.append(value)
                self._results.append(result)

    def _add_up(self) -> Any:
        parts = [part for part in self._parts if part is not None]
        self._parts.clear()
        # One kernel for all micro-batches, and not one for each.
        if len(parts) > 2 and len({getattr(part, "device", None) for part in parts} - {None}) == 1:
            on_host = sum(part for part in parts if type(part) is float)
            return torch.stack([part for part in parts if type(part) is not float]).sum() + on_host
        return functools.reduce(operator.add, parts) if parts else None

    def take_total(self) -> Any:
        """A snapshot, or None. The next update begins with no passes."""
        if JobsTrace.refusals != self._refusals:
            # Some of its parts may be missing.
            self.discard()
            return None
        total, divisor = self._parts.pop() if len(self._parts) == 1 else self._add_up(), self.divisor
        if total is None and self._waiting:
            self._parts += self._waiting
            total = self._add_up()
        self.discard()
        return total if total is None or divisor in (None, 1) else total / divisor

    def discard(self) -> None:
        self._parts.clear()
        self._waiting.clear()
        self._results.clear()
        self.passes, self.divisor, self._refusals = 0, None, JobsTrace.refusals
