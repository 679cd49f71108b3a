"""What PyTorch's CUDA allocator says of itself. Nothing here waits for the device, or resets a statistic."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import torch

from ..core import compat

# A snapshot's frame, with `filename`, `line` and `name`.
Frame = dict[str, Any]

# The allocations and frees of a traced step. The history also has each free's completion, and the segments.
MOST_CHANGES = 200_000
_MOST_EVENTS = 2 * MOST_CHANGES
_MOST_FRAMES = 30
HOOK = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep


class Reading(NamedTuple):
    # How many allocations and frees there have been.
    position: int
    allocated: int
    reserved: int


def read(device: int) -> Reading:
    statistics = torch._C._cuda_memoryStats(device)
    counts = statistics["allocation"]["all"]
    sizes = (statistics[key]["all"]["current"] for key in ("allocated_bytes", "reserved_bytes"))
    return Reading(counts["allocated"] + counts["freed"], *sizes)


def room(device: int) -> dict[str, int | None]:
    """As the fields of a mark."""
    free, total = torch.cuda.mem_get_info(device)
    fraction = compat.memory_fraction(device)
    return {"free": free, "total": total, "limit": round(fraction * total) if 0 < fraction < 1 else None}


def history_obstacle() -> str | None:
    if torch._C._cuda_getAllocatorBackend() != "native":
        return "they do not use PyTorch's own allocator"
    return "they record the allocator's history themselves" if torch._C._cuda_isHistoryEnabled() else None


def keep_history(is_on: bool) -> None:
    """A block keeps the stack that made it after the history has been turned off."""
    record = torch.cuda.memory._record_memory_history_impl
    if is_on:
        record("all", "alloc", "python", _MOST_EVENTS)
    else:
        record(None, None, "python", 1)


class Snapshot(NamedTuple):
    # The allocations and frees in the history, each with `action`, `addr`, `size` and `frames`.
    events: list[dict[str, Any]]
    # The blocks in use, by address, each with `requested_size` and `frames`.
    blocks: dict[int, dict[str, Any]]
    has_private_pools: bool


def snapshot(device: int) -> Snapshot:
    data: Any = torch.cuda.memory._snapshot()
    segments = [each for each in data["segments"] if each["device"] == device]
    return Snapshot(
        [each for each in data["device_traces"][device] if each["action"] in ("alloc", "free_requested")],
        {
            block["address"]: block
            for segment in segments
            for block in segment["blocks"]
            if block["state"] == "active_allocated"
        },
        any(any(each["segment_pool_id"]) for each in segments),
    )


def is_of_hook(frame: Frame) -> bool:
    return bool(frame["filename"].startswith(HOOK))


def caller_in(frames: list[Frame]) -> Frame | None:
    """The innermost frame outside PyTorch."""
    return next((each for each in frames if not each["filename"].startswith((_TORCH, "<"))), None)


def frames_text(frames: list[Frame]) -> str:
    """As in a stack's mark."""
    shown = [each for each in frames if not is_of_hook(each)][:_MOST_FRAMES]
    return "\n".join(
        "\t".join(" ".join(str(each[key]).split())[-200:] for key in ("filename", "line", "name"))
        for each in shown
    )
