"""Where the tensors come from that outlive the step after their own."""

from __future__ import annotations

import collections

from ..core import nvtx
from ..core.job import job
from . import allocator, census
from .ledger import Block

# A step is also traced if held memory has just passed its peak by both these bytes and this share.
_LEAST_RISE, _LEAST_RISE_SHARE = 1 << 20, 0.005
_MOST_SUSPICIONS = 8
# Less than this is not worth the search for its tensors.
_LEAST_KEPT = 64 << 10
_MOST_LINES = 5


class Leaks:
    def __init__(self) -> None:
        self._device = self._step = self._held = self._most_held = self._suspicions = 0
        self._survivors: dict[int, Block] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._survivors)

    def suspects(self, held: int) -> bool:
        """Whether to trace the next step."""
        if job.step < 2:
            self._most_held = max(self._most_held, held)
        rise = held - self._most_held
        if rise < max(_LEAST_RISE, _LEAST_RISE_SHARE * held) or self.is_waiting:
            return False
        self._most_held = held
        self._suspicions += 1
        return self._suspicions <= _MOST_SUSPICIONS

    def watch(self, device: int, step: int, survivors: dict[int, Block]) -> None:
        self._device, self._step, self._survivors = device, step, survivors
        self._held = allocator.read(device).allocated

    def forget(self) -> None:
        self._survivors = {}

    def has_grown(self) -> bool:
        return allocator.read(self._device).allocated - self._held >= _LEAST_KEPT

    def check(self) -> None:
        """The history has been off since that step, so a block with a stack is still the one that it made."""
        if not self._survivors:
            return
        blocks = allocator.snapshot(self._device).blocks
        by_line = collections.defaultdict(list)
        for address, block in self._survivors.items():
            caller = allocator.caller_in(block.frames)
            if caller and not allocator.is_of_hook(caller) and blocks.get(address, {}).get("frames"):
                by_line[caller["filename"], caller["line"]].append((block.size, address))
        lines = sorted(by_line.values(), key=lambda line: -sum(size for size, _ in line))[:_MOST_LINES]
        lines = [line for line in lines if sum(size for size, _ in line) >= _LEAST_KEPT]
        tensors = census.python_tensors(self._device) if lines else {}
        for line in lines:
            _, largest = max(line)
            tensor, block = tensors.get(largest), self._survivors[largest]
            nvtx.mark(
                "memory_holder",
                step=self._step,
                kind="kept",
                name=tensor.text if tensor else None,
                frames=allocator.frames_text(block.frames),
                bytes=sum(size for size, _ in line),
                count=len(line),
                # Only autograd holds an activation that Python has no tensor for.
                graph=tensor.has_graph if tensor else block.part == census.ACTIVATIONS,
            )
        # A leak that has shown itself twice needs no more slow steps.
        self._suspicions += _MOST_SUSPICIONS // 2 if lines and self._step > 0 else 0
