"""Whether a rank's loss is a mean of its own, or its part of a mean over the tokens of all ranks.

A job that divides a summed cross-entropy by the global count of tokens logs the sum of its ranks' losses.
The last nodes of the loss's graph show this: the divisor is about N times the rank's own count.
"""

from __future__ import annotations

import math
import statistics
from typing import Any

import torch

from ..core.job import job, world_size
from ..core.readback import Values, snapshot

# One update would mislead where the ranks have unequal numbers of tokens.
_UPDATES = 8
_MOST_NODES = 8
_REDUCTION_SUM = 2


def _saved(node: Any, name: str) -> Any:
    """None if reading it would run a hook of the job's, such as a checkpoint's recomputation."""
    raw = getattr(node, f"_raw_saved_{name}", None)
    if raw is not None and getattr(raw, "unpack_hook", True) is not None:
        return None
    return getattr(node, f"_saved_{name}", None)


def _parts_for(share: float, is_counted: bool) -> int:
    """A fixed divisor must fit exactly, since it may as well be this rank's batch with its padding."""
    ranks = world_size()
    error, parts = min((abs(math.log(n * share)), n) for n in range(1, ranks + 1) if ranks % n == 0)
    return parts if error < (math.log(2) / 2 if is_counted else 1e-4) else 1


class LossParts:
    def __init__(self) -> None:
        self._updates = 0
        self._shares: list[float] = []
        # This rank's tokens over the divisor, added up over the update's passes. None if one did not show it.
        self._share: Any = 0.0
        self._is_counted = False

    def stop(self) -> None:
        """For a framework that says how its loss is divided."""
        self._updates = _UPDATES

    def add_pass(self, loss: Any) -> None:
        if self._updates < _UPDATES and self._share is not None and world_size() > 1:
            share = self._share_of(loss.grad_fn)
            self._share = None if share is None else self._share + share

    def _share_of(self, node: Any) -> Any:
        factor: Any = 1.0
        for _ in range(_MOST_NODES):
            name = node.name() if node is not None else ""
            if name.startswith("NllLoss") and node._saved_reduction == _REDUCTION_SUM:
                tokens = snapshot(_saved(node, "total_weight"))
                return None if tokens is None else factor * tokens
            inputs = [each for each, _ in node.next_functions if each is not None] if name else []
            if not name.startswith(("MulBackward", "DivBackward", "ToCopyBackward")) or len(inputs) != 1:
                return None
            if not name.startswith("ToCopyBackward"):
                operand = _saved(node, "other")
                value = snapshot(operand)
                if value is None or (isinstance(value, float) and value == 0):
                    return None
                self._is_counted |= name.startswith("Div") and isinstance(operand, torch.Tensor)
                factor = factor * value if name.startswith("Mul") else factor / value
            node = inputs[0]
        return None

    def update_ends(self) -> None:
        if self._updates < _UPDATES:
            self._updates += 1
            share, self._share = self._share, 0.0
            if share is not None and not (isinstance(share, float) and share == 0):
                job.readback.request([share], self._judge)

    def _judge(self, values: Values) -> None:
        if values[0] and 0 < values[0] < math.inf:
            self._shares.append(values[0])
            parts = _parts_for(statistics.fmean(self._shares), self._is_counted)
            if parts > 1 or "loss_parts" in job.settings:
                job.configure(loss_parts=parts)
