"""Turns a step's readings into the origin of its overflow, or into its layers' statistics."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..core import nvtx

_NEIGHBOURS = 3


class Place(NamedTuple):
    module: str
    compiled: bool
    kind: str  # input, output, loss, gradient, weight_gradient or output_gradient
    op: str
    dtype: str
    micro_batch: int
    call: int  # Counts the calls of outermost modules.
    differentiable: bool
    elements: int

    @property
    def direction(self) -> str:
        return "backward" if self.kind.endswith("gradient") else "forward"


class Update(NamedTuple):
    step: int
    attempt: int | None
    scaler: int


class Reading(NamedTuple):
    place: Place
    least: float
    greatest: float
    zeros: float = 0
    tiny: float = 0  # Below its type's smallest normal number, zeros included.

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.least) and math.isfinite(self.greatest)

    @property
    def could_be_mask(self) -> bool:
        return self.least == -math.inf and self.greatest < math.inf and self.place.direction == "forward"

    @property
    def largest(self) -> float:
        return max(-self.least, self.greatest)


class Judge:
    def __init__(self) -> None:
        # Places that had Inf or NaN in a healthy step, such as masked attention scores.
        self._harmless: set[tuple[str, str, str, bool, bool]] = set()

    def report(self, readings: list[Reading], update: Update, sampled: bool) -> bool:
        """Returns whether the weights' gradients were all finite."""
        suspects = [(position, each) for position, each in enumerate(readings) if not each.is_finite]
        if not any(each.place.kind == "weight_gradient" for _, each in suspects):
            if suspects:
                self._learn_harmless(readings)
            if sampled:
                _report_layers(readings, update.step)
            return True

        bad_loss = any(each.place.kind == "loss" for _, each in suspects)
        # An unused Inf gets gradient 0, and 0 * Inf is NaN.
        first_gradient = next(each for _, each in suspects if each.place.direction == "backward")
        forward_matters = bad_loss or math.isnan(first_gradient.greatest)
        for position, each in suspects:
            place = each.place
            if place.direction == "forward" and not forward_matters:
                continue
            if each.could_be_mask and not (bad_loss and place.differentiable):
                continue
            if _signature(each) not in self._harmless and place.kind != "output_gradient":
                _report_origin(readings, position, update)
                break
        return False

    def _learn_harmless(self, readings: list[Reading]) -> None:
        """Skips calls whose own result had Inf or NaN: those were harmless only because it was unused."""
        results = {each.place.call: each for each in readings if each.place.kind == "output"}
        dropped = {call for call, each in results.items() if not (each.is_finite or each.could_be_mask)}
        self._harmless.update(
            _signature(each) for each in readings if not each.is_finite and each.place.call not in dropped
        )


def _signature(reading: Reading) -> tuple[str, str, str, bool, bool]:
    place = reading.place
    return place.module, place.kind, place.op, math.isnan(reading.greatest), reading.could_be_mask


def _report_origin(readings: list[Reading], position: int, update: Update) -> None:
    place = readings[position].place
    nvtx.mark(
        "origin",
        **update._asdict(),
        module=place.module,
        pass_=place.direction,
        value="nan" if math.isnan(readings[position].greatest) else "inf",
        dtype=place.dtype,
        op=place.op or None,
        compiled=place.compiled,
        micro_batch=place.micro_batch,
        position=position,
    )
    # The last few modules before it in the same pass, nearest first, each with its largest magnitude.
    neighbours: dict[str, float] = {}
    for each in reversed(readings[:position]):
        if each.place.direction != place.direction or each.place.micro_batch != place.micro_batch:
            break
        if each.is_finite and each.place.kind != "output_gradient":
            if each.place.module not in neighbours and len(neighbours) == _NEIGHBOURS:
                break
            neighbours[each.place.module] = max(neighbours.get(each.place.module, 0), each.largest)
    for distance, (module, largest) in enumerate(neighbours.items(), 1):
        nvtx.mark("magnitude", **update._asdict(), distance=distance, module=module, largest=largest)


def _report_layers(readings: list[Reading], step: int) -> None:
    layers: dict[str, list[Reading]] = {
        each.place.module: [] for each in readings if each.place.kind == "output"
    }
    for each in readings:
        if each.is_finite and each.place.module in layers:
            layers[each.place.module].append(each)
    for module, own in layers.items():
        arriving = [each for each in own if each.place.kind == "output_gradient"]
        elements = sum(each.place.elements for each in arriving)
        zeros, tiny = sum(each.zeros for each in arriving), sum(each.tiny for each in arriving)
        nvtx.mark(
            "layer",
            step=step,
            module=module,
            activation=max((each.largest for each in own if each.place.kind == "output"), default=None),
            gradient=max((each.largest for each in own if each.place.direction == "backward"), default=None),
            elements=elements or None,
            zeros=round(zeros) if elements else None,
            subnormal=round(tiny - zeros) if elements else None,
            dtype=next((each.place.dtype for each in own if each.place.kind == "output"), None),
        )
