"""Turns a stretch of the allocator's history into the parts of the memory at its fullest moments.

The history has every allocation and free, and the hook's turns say what the job was doing between any two. A
first pass labels each block: by the census if it is in one, and otherwise by the turn in which it was made. A
second pass adds the labelled blocks up. A step has tens of thousands of events, which is why this happens in
the job.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import allocator
from .allocator import Frame, Snapshot
from .census import ACTIVATIONS, GRADIENTS, OPTIMIZER, OTHER, PARAMETERS, rounded

# cuBLAS and cuBLASLt each get one from the allocator on a thread's first product, and keep it.
_WORKSPACES = ((8_519_680, 32 << 20), (1 << 20,))
_ENGINES = ("/distributed/fsdp/", "/_composable/fsdp/", "/nn/parallel/distributed.py", "/runtime/zero/")
_GATHERS = ("alloc_storage", "_alloc_storage", "init_all_gather_outputs", "all_gather_coalesced")


class Turn(NamedTuple):
    """What the job does from one of the history's events on."""

    position: int
    allocated: int
    phase: str
    module: str = ""
    block: str = ""
    # The addresses of a module's inputs, and the sizes of the copies that autocast will make of its weights.
    inputs: Sequence[int] = ()
    casts: Sequence[int] = ()
    census: Mapping[int, int] = {}


@dataclasses.dataclass(eq=False)
class Block:
    size: int
    part: int = OTHER
    grows_with_batch: bool = False
    is_scratch: bool = False
    # Who made it. One that was there before the history has no phase.
    phase: str = ""
    module: str = ""
    frames: list[Frame] = dataclasses.field(default_factory=list)
    # The module whose backward pass frees it, and that module's block.
    user: tuple[str, str] = ("", "")
    # The block of the model that would make it again if it were checkpointed.
    recomputed_by: str = ""


class Point(NamedTuple):
    position: int
    phase: str
    module: str
    parts: tuple[int, ...]
    of_batch: int
    recomputable: int
    scratch: int

    @property
    def total(self) -> int:
        return sum(self.parts)


@functools.lru_cache(4096)
def _part_made_by(file: str, function: str) -> int | None:
    """What the code of sharding and reduction allocates has the size of weights, whenever it runs."""
    if not any(engine in file for engine in _ENGINES):
        return None
    return PARAMETERS if function in _GATHERS else OTHER


def _engine_part(frames: list[Frame]) -> int | None:
    for frame in frames[:2]:
        if (part := _part_made_by(frame["filename"], frame["name"])) is not None:
            return part
    return OTHER if frames and allocator.is_of_hook(frames[0]) else None


class Ledger:
    def __init__(self, snapshot: Snapshot, turns: list[Turn]) -> None:
        """The first turn is at position 0, and the last at the end of what counts."""
        self._turns = turns
        self._initial: list[Block] = []
        # Each is a block, and 1 or -1.
        self._changes: list[tuple[Block, int]] = []
        self.alive = self._alive_at_start(snapshot)
        for turn, following in zip(turns, [*turns[1:], turns[-1]]):
            self._take_turn(turn)
            casts = list(turn.casts)
            for event in snapshot.events[turn.position : following.position]:
                if event["action"] == "alloc":
                    block = self.alive[event["addr"]] = self._made(event, turn, casts)
                    self._changes.append((block, 1))
                else:
                    self._changes.append((self.alive.pop(event["addr"], Block(0)), -1))

    def _alive_at_start(self, snapshot: Snapshot) -> dict[int, Block]:
        sizes = {address: block["requested_size"] for address, block in snapshot.blocks.items()}
        for event in reversed(snapshot.events):
            if event["action"] == "alloc":
                sizes.pop(event["addr"], None)
            else:
                sizes[event["addr"]] = event["size"]
        alive = {address: Block(rounded(size)) for address, size in sizes.items()}
        self._initial = list(alive.values())
        return alive

    def _take_turn(self, turn: Turn) -> None:
        for address, part in turn.census.items():
            if block := self.alive.get(address):
                block.part, block.recomputed_by = part, ""
                block.grows_with_batch = block.is_scratch = False
        for block in filter(None, map(self.alive.get, turn.inputs)):
            block.user = turn.module, turn.block
            if block.recomputed_by != turn.block:
                block.recomputed_by = ""
            # It is the batch itself.
            if block.part == OTHER and block.phase in ("", "data", "outside"):
                block.grows_with_batch = True

    @staticmethod
    def _made(event: dict[str, Any], turn: Turn, casts: list[int]) -> Block:
        size, frames = rounded(event["size"]), event.get("frames", [])
        block = Block(
            size, phase=turn.phase, module=turn.module, frames=frames, user=(turn.module, turn.block)
        )
        if turn.phase == "optimizer":
            block.is_scratch = True
        elif (part := _engine_part(frames)) is not None:
            block.part = part
        elif turn.phase == "forward" or turn.module:
            block.part = ACTIVATIONS
            if size in casts:
                casts.remove(size)
            else:
                block.grows_with_batch = True
                block.recomputed_by = turn.block if turn.phase == "forward" else ""
        else:
            block.grows_with_batch = turn.phase == "backward"
        return block

    def _made_blocks(self) -> Iterator[Block]:
        return (block for block, sign in self._changes if sign > 0)

    def find_workspaces(self) -> None:
        """For a process's first step."""
        for phase, sizes in itertools.product(("forward", "backward"), _WORKSPACES):
            for block in self.alive.values():
                if block.phase == phase and block.size in sizes and block.grows_with_batch:
                    block.part, block.grows_with_batch, block.recomputed_by = OTHER, False, ""
                    break

    def find_weight_gradients(self, weight_sizes: set[int], are_sharded: bool) -> None:
        """Finds gradients that a census misses, as they are accumulated or reduce-scattered first."""
        of_batch = {
            each.size for each in self._made_blocks() if each.part == ACTIVATIONS and each.grows_with_batch
        }
        for block in self._made_blocks():
            is_temporary = block.part == OTHER and block.grows_with_batch and block.phase == "backward"
            if is_temporary and block.size in weight_sizes and block.size not in of_batch:
                block.part, block.grows_with_batch = GRADIENTS if are_sharded else OTHER, False

    def find_leftovers(self) -> None:
        """Labels a block left by the last step, such as logits, like one of its size left by this step."""
        alive = set(self.alive.values())
        left = collections.defaultdict(list)
        for block in alive:
            if block.phase and (block.part == GRADIENTS or block.grows_with_batch):
                left[block.size].append(block)
        for block in self._initial:
            if block.part == OTHER and not block.grows_with_batch and block not in alive and left[block.size]:
                like = left[block.size].pop()
                block.part, block.grows_with_batch = like.part, like.grows_with_batch

    def _places(self) -> list[tuple[str, str, str]]:
        """The phase, the module and the block after each change.

        A backward pass is in the module whose activations it frees next. That takes no hook on the graph.
        """
        places = []
        for turn, following in zip(self._turns, self._turns[1:]):
            places += [(turn.phase, turn.module, turn.block)] * (following.position - turn.position)
        user = "", ""
        for index in reversed(range(len(self._changes))):
            block, sign = self._changes[index]
            if places[index][0] != "backward":
                user = "", ""
            elif not places[index][1]:
                if sign < 0 and block.part == ACTIVATIONS and block.grows_with_batch:
                    user = block.user
                places[index] = ("backward", *user)
        return places

    def points(self) -> list[Point]:
        """The fullest moment of each stretch in one block or other module, and the end."""
        sums = _Sums()
        for block in self._initial:
            sums.add(block, 1)
        allocated_at = {turn.position: turn.allocated for turn in self._turns}
        points: list[Point] = []
        stretch, most = None, 0
        for position, ((block, sign), (phase, module, within)) in enumerate(
            zip(self._changes, self._places())
        ):
            if position in allocated_at:
                sums.agree_with(allocated_at[position])
            sums.add(block, sign)
            is_new = stretch != (phase, within or module)
            if is_new or sums.total > most:
                stretch, most = (phase, within or module), sums.total
                points[len(points) - (not is_new) :] = [sums.point(position + 1, phase, module, within)]
        last = self._turns[-1]
        sums.agree_with(last.allocated)
        return [*points, sums.point(len(self._changes) + 1, last.phase, last.module, last.block)]

    def most_activations(self) -> list[Block]:
        """The activations that are alive when their total peaks, in the order of allocation."""
        held = most = end = 0
        for index, (block, sign) in enumerate(self._changes):
            held += sign * block.size if block.part == ACTIVATIONS else 0
            if held > most:
                most, end = held, index + 1
        freed = {block for block, sign in self._changes[:end] if sign < 0}
        return [block for block, _ in self._changes[:end] if block.part == ACTIVATIONS and block not in freed]

    def survivors(self) -> dict[int, Block]:
        """What was made and is still alive, but for what a job is meant to keep."""
        kept = (PARAMETERS, GRADIENTS, OPTIMIZER)
        return {address: each for address, each in self.alive.items() if each.phase and each.part not in kept}


class _Sums:
    def __init__(self) -> None:
        self._parts = [0] * (OTHER + 1)
        self._of_batch = self._scratch = self._recomputable = self._unsplit = self.total = 0
        self._recomputable_in: collections.Counter[str] = collections.Counter()

    def add(self, block: Block, sign: int) -> None:
        size = sign * block.size
        self.total += size
        self._parts[block.part] += size
        self._of_batch += size * block.grows_with_batch
        self._scratch += size * block.is_scratch
        if block.recomputed_by:
            self._recomputable += size
            self._recomputable_in[block.recomputed_by] += size

    def agree_with(self, allocated: int) -> None:
        """The allocator does not split a block that is a little too large, which its history hides."""
        self._unsplit = max(0, allocated - sum(self._parts))
        self.total = sum(self._parts) + self._unsplit

    def point(self, position: int, phase: str, module: str, block: str) -> Point:
        parts = (*self._parts[:OTHER], self._parts[OTHER] + self._unsplit)
        recomputable = self._recomputable - self._recomputable_in[block]
        return Point(position, phase, module, parts, self._of_batch, recomputable, self._scratch)
