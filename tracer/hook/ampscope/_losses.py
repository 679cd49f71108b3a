"""The loss of an update: the sum over the backward passes whose gradients it applies."""

from __future__ import annotations

import collections
import functools
import operator
import weakref
from typing import Any

import torch

from . import _effects
from ._readback import snapshot

_MOST_WAITING = 64
_MOST_PARTS = 64


class Losses:
    # The attributes that hold a step's values.
    LIVE = ("_parts", "_waiting", "_results")

    def __init__(self) -> None:
        self.passes = 0
        # Set by a framework that averages the gradients of its micro-batches.
        self.divisor: int | None = None
        self._parts: list[Any] = []
        # What a scaler has scaled may yet go to autograd.grad(), as for a gradient penalty.
        self._waiting: collections.deque[Any] = collections.deque(maxlen=_MOST_WAITING)
        self._results: collections.deque[weakref.ref[Any]] = collections.deque(maxlen=_MOST_WAITING)

    def scaled(self, loss: Any, result: Any) -> None:
        if isinstance(loss, torch.Tensor):
            effects = _effects.now()
            effects.do_with(result, weakref.ref, self._results.append)
            effects.do_with(loss, snapshot, self._waiting.append)

    def backward_begins(self, roots: list[Any], unscaled: bool) -> None:
        effects = _effects.now()
        self.passes += 1
        if unscaled and len(roots) == 1 and isinstance(roots[0], torch.Tensor):
            effects.do_with(roots[0], snapshot, self._parts.append)
        if len(self._waiting) == 1:
            effects.do(self._waiting.pop, self._parts.append)
            effects.do(self._results.clear)
        elif self._waiting:
            effects.irregular()
            effects.do(functools.partial(self._choose, roots))
        if len(self._parts) > _MOST_PARTS:
            effects.do(self._add_up, self._parts.append)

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
        return functools.reduce(operator.add, parts) if parts else None

    def take_total(self, divisor: int | None) -> Any:
        """A snapshot, or None."""
        total = self._parts.pop() if len(self._parts) == 1 else self._add_up()
        if self._waiting:
            if total is None:
                self._parts += self._waiting
                total = self._add_up()
            self._forget_values()
        return total if total is None or divisor in (None, 1) else total / divisor

    def _forget_values(self) -> None:
        for values in (self._parts, self._waiting, self._results):
            values.clear()

    def begin_anew(self) -> None:
        self.passes, self.divisor = 0, None

    def discard(self) -> None:
        _effects.now().do(self._forget_values)
        self.begin_anew()
