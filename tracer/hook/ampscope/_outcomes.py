"""The marks that say how an update ended."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _bad_batches, _native, _norms, _nvtx
from ._losses import Losses
from ._readback import HOST_TYPES, Values
from ._steps import job

# Gives snapshots of the loss scale before and after the update.
Scales = Callable[[], "tuple[Any, Any]"]


class Part(NamedTuple):
    """What one optimizer did in an update."""

    name: str
    known: bool
    ran: bool
    decides_on_device: bool
    # Snapshots. A scaler refills the same list for each update.
    found_inf: list[Any]

    def outcome(self, found_inf: Values) -> str:
        if not self.known or (self.decides_on_device and (not found_inf or None in found_inf)):
            return "unknown"
        return "applied" if self.ran and not (self.decides_on_device and any(found_inf)) else "skipped"


def _norm_fields(norm: _norms.Norm, size: float, scale: float | None) -> str:
    text = f" gradient_norm={size / scale if scale else size}"
    if norm.is_part:
        return f"{text} norm_is_part=1"
    return text if norm.limit is None else f"{text} clipped={size > norm.limit:d}"


def _outcome_fields(parts: list[Part], found_inf: list[Values]) -> str:
    outcomes = {part.name: part.outcome(flags) for part, flags in zip(parts, found_inf)}
    if skipped := [name for name, outcome in outcomes.items() if outcome == "skipped"]:
        return _nvtx.text("skipped", skipped_by=",".join(skipped))
    return "unknown" if "unknown" in outcomes.values() else "applied"


@dataclasses.dataclass
class Update:
    """All about an update that does not depend on its step's values, and so may serve many steps."""

    history: int
    parts: list[Part]
    attempt: int
    is_replayed: bool
    scales: Scales
    losses: Losses
    divisor: int | None
    # The job clipped its gradients without unscaling them first.
    norm_is_scaled: bool
    weights_changed: Any

    def __post_init__(self) -> None:
        self._which = (
            f"attempt={self.attempt} scaler={self.history}" if self.attempt else f"scaler={self.history}"
        )
        # The outcome is worked out anew only when the flags change.
        self._flags: Values | None = None
        self._outcome = "replayed"

    def report(self) -> None:
        """It runs in every step, with cold caches, where each call of a function takes microseconds."""
        norm = _norms.state.take() if _norms.state.norms else _norms.NO_NORM
        batch = _bad_batches.keeper.take() if _bad_batches.folder else None
        scalars = [*self.scales(), self.losses.take_total(self.divisor), self.weights_changed, norm.value]
        flag_counts = []
        for part in self.parts:
            scalars += part.found_inf
            flag_counts.append(len(part.found_inf))
        if job.marks_own_steps or job.readback.has_copied or not HOST_TYPES.issuperset(map(type, scalars)):
            job.report(scalars, functools.partial(self._mark, job.step, norm, batch, flag_counts))
        else:
            self._mark(job.step, norm, batch, flag_counts, scalars)

    def _mark(self, step: int, norm: _norms.Norm, batch: Any, flag_counts: list[int], values: Values) -> None:
        scale, next_scale, loss, changed, size, *flags = values
        if any(flags):
            _native.mark(f"overflow step={step} {self._which}")
        if flags != self._flags and not self.is_replayed:
            each = iter(flags)
            by_part = [list(itertools.islice(each, count)) for count in flag_counts]
            self._flags, self._outcome = flags, _outcome_fields(self.parts, by_part)
        text = f"update step={step} {self._which} outcome={self._outcome}"
        if scale is not None and next_scale is not None:
            text += f" scale={scale} next_scale={next_scale}"
        if loss is not None:
            text += f" loss={loss}"
        if size is not None:
            text += _norm_fields(norm, size, scale if self.norm_is_scaled else None)
        if changed is not None and self._outcome == "applied":
            text += f" weights_changed={changed:.0f}"
        _native.mark(text)
        if batch and not self.is_replayed:
            _bad_batches.keeper.judge(batch, self.history, self._outcome == "applied", loss, size)
