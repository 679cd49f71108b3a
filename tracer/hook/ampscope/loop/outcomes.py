"""The marks that say how an update ended."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

from ..core import native, nvtx
from ..core.job import job
from ..core.readback import Values
from ..numerics import bad_batches, norms
from .losses import Loss


class Part(NamedTuple):
    """What one optimizer did in an update."""

    name: str
    known: bool
    ran: bool
    decides_on_device: bool
    found_inf: list[Any]  # Snapshots.

    def outcome(self, found_inf: Values) -> str:
        if not self.known or (self.decides_on_device and (not found_inf or None in found_inf)):
            return "unknown"
        return "applied" if self.ran and not (self.decides_on_device and any(found_inf)) else "skipped"


class Update(NamedTuple):
    """All about an update that is known without its values."""

    # Its fields `step`, `attempt` and `scaler`.
    which: str
    history: int
    call: int | None
    parts: list[Part]
    is_replayed: bool
    norm: norms.Norm
    # The job clipped its gradients without unscaling them first.
    norm_is_scaled: bool
    batch: bad_batches.Batch | None


class Seen(NamedTuple):
    """Snapshots of an update's first optimizer."""

    weights_changed: Any
    learning_rate: Any
    had_gradients: list[Any]


def _norm_fields(norm: norms.Norm, size: float, scale: float | None) -> str:
    text = f" gradient_norm={size / scale if scale else size}"
    if norm.is_part:
        return f"{text} norm_is_part=1"
    return text if norm.limit is None else f"{text} clipped={size > norm.limit:d}"


def _outcome_fields(parts: list[Part], flags: Values) -> str:
    remaining, skipped, outcome = iter(flags), [], "applied"
    for part in parts:
        own = part.outcome(list(itertools.islice(remaining, len(part.found_inf))))
        if own == "skipped":
            skipped.append(part.name)
        elif own == "unknown":
            outcome = own
    return nvtx.text("skipped", skipped_by=",".join(skipped)) if skipped else outcome


def _mark(update: Update, loss_name: str | None, passes: int, values: Values) -> None:
    scale, next_scale, loss, tokens, changed, size, rate, *rest = values
    had_gradients, flags = rest[:passes], rest[passes:]
    if loss is not None and tokens is not None:
        loss /= max(tokens, 1)
    if any(flags):
        native.mark(f"overflow {update.which}")
    outcome = "replayed" if update.is_replayed else _outcome_fields(update.parts, flags)
    text = f"update {update.which} outcome={outcome}"
    if update.call is not None:
        text += f" call={update.call}"
    if scale is not None and next_scale is not None:
        text += f" scale={scale} next_scale={next_scale}"
    if loss is not None:
        text += f" loss={loss}" + ("" if tokens is None else f" loss_weight={tokens:.0f}")
    if loss_name:
        text += nvtx.text("", loss_name=loss_name)
    if size is not None:
        text += _norm_fields(update.norm, size, scale if update.norm_is_scaled else None)
    if changed is not None and outcome == "applied":
        text += f" weights_changed={changed:.0f}"
    if rate is not None:
        text += f" learning_rate={rate}"
    if had_gradients and None not in had_gradients:
        text += f" gradients_kept={all(had_gradients):d}"
    native.mark(text)
    if update.batch and not update.is_replayed:
        bad_batches.keeper.judge(update.batch, update.history, outcome == "applied", loss, size)


def report(update: Update, scales: tuple[Any, Any], loss: Loss, seen: Seen) -> None:
    """The values are snapshots. `scales` are the loss scale before the update and after it."""
    scalars = [*scales, loss.value, loss.tokens, seen.weights_changed, update.norm.value, seen.learning_rate]
    scalars += seen.had_gradients
    for part in update.parts:
        scalars += part.found_inf
    job.report(scalars, functools.partial(_mark, update, loss.name, len(seen.had_gradients)))
