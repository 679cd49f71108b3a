"""The loss of an update: the sum over the backward passes whose gradients it applies."""

from __future__ import annotations

import collections
import weakref
from typing import Any

import torch

from ._readback import snapshot

_MOST_WAITING = 64


class Losses:
    def __init__(self) -> None:
        self.passes = 0
        # Set by a framework that averages the gradients of its micro-batches.
        self.divisor: int | None = None
        self._sum: Any = None
        # What a scaler has scaled may yet go to autograd.grad(), as for a gradient penalty.
        self._waiting: collections.deque[tuple[weakref.ref[Any], Any]]
        self._waiting = collections.deque(maxlen=_MOST_WAITING)

    def scaled(self, loss: Any, result: Any) -> None:
        if isinstance(loss, torch.Tensor):
            self._waiting.append((weakref.ref(result), snapshot(loss)))

    def backward_begins(self, roots: list[Any], unscaled: bool) -> None:
        self.passes += 1
        if unscaled and len(roots) == 1 and isinstance(roots[0], torch.Tensor):
            self._add(snapshot(roots[0]))
        # A root that is no scaled loss itself was made of those that wait.
        is_root = [any(result() is root for root in roots) for result, _ in self._waiting]
        for chosen in is_root:
            entry = self._waiting.popleft()
            if chosen or not any(is_root):
                self._add(entry[1])
            else:
                self._waiting.append(entry)

    def total(self) -> Any:
        """A snapshot, or None."""
        if self._sum is None:
            for _, value in self._waiting:
                self._add(value)
        return self._sum if self._sum is None or self.divisor in (None, 1) else self._sum / self.divisor

    def _add(self, value: Any) -> None:
        if value is not None:
            self._sum = value if self._sum is None else self._sum + value
