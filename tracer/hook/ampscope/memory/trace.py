"""One step's allocations, followed through the allocator's own history, and the marks that they become."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ..core import nvtx
from ..core.job import job
from ..loop import models, usage
from ..loop.memory import Batch
from . import allocator, census, structure
from .ledger import Block, Ledger, Point, Turn

_MOST_TURNS = 50_000
_MOST_POINTS = 512
_MOST_MODULES = 64
_MOST_BLOCKS = 512
# Another thread may free a tensor while the history is turned on or read.
_MOST_RACES = 16
_PARTS = ("parameters", "gradients", "optimizer", "activations", "other")


class Untraceable(Exception):
    """The step cannot be traced. The message becomes the end of a data quality note."""


def _thinned(points: list[Point]) -> list[Point]:
    """Halves the points until they fit, keeping the fuller of each pair, and the last point."""
    while len(points) > _MOST_POINTS:
        pairs = (points[:-1][index : index + 2] for index in range(0, len(points) - 1, 2))
        points = [*(max(pair, key=lambda each: each.total) for pair in pairs), points[-1]]
    return points


class Trace:
    """Of one step. The history is off for its evaluations, and for micro-batches that repeat the second."""

    def __init__(self, device: int, step: int) -> None:
        self.device, self.step = device, step
        self.has_failed = False
        self._blocks: structure.Blocks | None = None
        self._blocks_run: set[str] = set()
        self._turns: list[Turn] = []
        self._start = self._backwards = self._failed_turn = 0
        self._phase = "outside"
        self._place = "", ""
        self._batch: Batch | None = None
        self._has_private_pools = False
        self._points: list[Point] = []
        self._activations: list[Block] = []
        self.survivors: dict[int, Block] = {}

    @property
    def is_on(self) -> bool:
        return bool(self._turns)

    @property
    def is_repeating(self) -> bool:
        return self._backwards >= 2 and not job.in_backward

    def resume(self) -> None:
        reading = allocator.read(self.device)
        self._start, self._turns = reading.position, [Turn(0, reading.allocated, self._phase)]
        allocator.keep_history(True)

    def turn(self, inputs: Iterable[int] = (), casts: Iterable[int] = (), counts: bool = False) -> None:
        if len(self._turns) > _MOST_TURNS:
            raise Untraceable("a step of theirs calls too many modules")
        parts: Mapping[int, int] = census.take(self.device).part_at if counts else {}
        position, allocated, _ = allocator.read(self.device)
        self._turns.append(
            Turn(position - self._start, allocated, self._phase, *self._place, [*inputs], [*casts], parts)
        )

    def phase_changes(self, phase: str | None) -> None:
        ends_backward = self._phase == "backward" and not job.in_backward and phase != "backward"
        self._backwards = 0 if phase == "optimizer" else self._backwards + ends_backward
        # What follows a model's call is its loss.
        if phase in ("data", "backward", "optimizer"):
            self._phase = phase
        elif self._phase != "forward":
            self._phase = "outside"
        if self.is_on:
            self.turn(counts=ends_backward)
        elif phase == "optimizer":
            self.resume()

    def enter(self, callee: Any, inputs: Iterable[Any], is_compiled: bool) -> tuple[str, str]:
        """Returns the place to go back to."""
        is_module = isinstance(callee, torch.nn.Module)
        name = models.facts_of(callee).name if is_module else callee.__name__
        is_first = self._blocks is None
        if self._blocks is None:
            self._blocks = structure.repeated_blocks()
        outer = self._place
        self._place = name, outer[1] or (name if name in self._blocks.names else "")
        if not (job.in_backward or outer[0]):
            self._phase = "forward"
            batch = usage.state.memory.batch
            self._batch = max(
                filter(None, (batch, self._batch)), key=lambda each: each.elements, default=None
            )
        addresses = [address for each in inputs for address, _ in census.storages_of(each, self.device)]
        self.turn(addresses, structure.casts_of(callee, is_compiled) if is_module else (), counts=is_first)
        return outer

    def leave(self, outer: tuple[str, str]) -> None:
        if self._place[1] and not outer[1] and not self.has_failed:
            self._blocks_run.add(self._place[1])
        self._place = outer
        if self.is_on and not self.has_failed:
            self.turn()

    def allocation_fails(self) -> None:
        if self.is_on:
            self.turn(counts=True)
        self._failed_turn = len(self._turns)
        self.has_failed = True

    def stop(self) -> None:
        if self.is_on:
            self._turns = []
            allocator.keep_history(False)

    def suspend(self, at_failure: bool = False) -> None:
        self.turn(counts=not at_failure)
        if self._turns[-1].position > allocator.MOST_CHANGES:
            raise Untraceable("a step of theirs has too many allocations")
        turns, snapshot = self._turns, allocator.snapshot(self.device)
        self.stop()
        if abs(turns[-1].position - len(snapshot.events)) > _MOST_RACES:
            raise Untraceable("they reset the allocator's counts, or allocate in other threads")
        turns = [each._replace(position=min(each.position, len(snapshot.events))) for each in turns]
        ledger = Ledger(snapshot, turns[: self._failed_turn] if at_failure else turns)
        if self.step == 0:
            ledger.find_workspaces()
        ledger.find_weight_gradients(structure.weight_sizes(), "sharding" in job.settings)
        ledger.find_leftovers()
        before = self._points[-1].position if self._points else 0
        self._points += (each._replace(position=before + each.position) for each in ledger.points())
        self._activations = max(
            self._activations, ledger.most_activations(), key=lambda blocks: sum(each.size for each in blocks)
        )
        self.survivors.update(ledger.survivors())
        self._has_private_pools |= snapshot.has_private_pools

    def publish(self, is_complete: bool) -> None:
        if self.is_on:
            self.suspend(at_failure=not is_complete)
        blocks = self._blocks or structure.Blocks()
        # The replay of a CUDA graph allocates nothing, so nothing shows what another batch would take.
        batch = self._batch._asdict() if self._batch and not self._has_private_pools else {}
        nvtx.mark(
            "memory_trace",
            step=self.step,
            complete=is_complete,
            device=self.device,
            reserved=allocator.read(self.device).reserved,
            **allocator.room(self.device),
            **batch,
            block_class=blocks.kind or None,
            blocks=len(blocks.names),
            blocks_run=len(self._blocks_run),
            head_width=structure.head_width(blocks),
            **structure.optimizer_facts(self.device),
        )
        for position, phase, module, parts, of_batch, recomputable, scratch in _thinned(self._points):
            place = {"step": self.step, "position": position, "phase": phase, "module": module or None}
            within = {"of_batch": of_batch, "recomputable": recomputable, "scratch": scratch}
            nvtx.mark("memory_point", **place, **dict(zip(_PARTS, parts)), **within)
        self._publish_modules(blocks)

    def _publish_modules(self, blocks: structure.Blocks) -> None:
        own: collections.Counter[str] = collections.Counter()
        for block in self._activations:
            own[block.module] += block.size
        sizes: collections.Counter[str] = collections.Counter()
        for module, size in own.items():
            names = module.split(".")
            for depth in range(len(names)):
                sizes[".".join(names[: depth + 1])] += size
        repeated = [name for name in sizes if name in blocks.names][:_MOST_BLOCKS]
        others = [name for name, _ in sizes.most_common() if name not in blocks.names][:_MOST_MODULES]
        for kind, names in (("block", repeated), ("module", others)):
            for name in names:
                nvtx.mark("memory_holder", step=self.step, kind=kind, name=name or None, bytes=sizes[name])
