"""The moment at which PyTorch's allocator fails. The analyzers decide whether the job died of it."""

from __future__ import annotations

import collections
import statistics
import sys
import traceback
from types import FrameType
from typing import Any

import torch

from ..core import forks, native, nvtx
from ..core.containment import contained, shielded
from ..core.job import UNDECIDED, job
from ..endings import exits, stacks
from ..frameworks import detection
from ..loop import models, usage
from ..loop.memory import Batch
from . import allocator, census
from .evaluations import evaluation
from .tracing import tracer

_MOST_NODES = 200
_MOST_SHAPES = 5


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.failures = 0
        # The step and the device of the last one.
        self.last: tuple[int, int] | None = None


state = State()
forks.reset_in_children(state)


def _phase() -> str:
    if job.in_backward:
        return "backward"
    phase = native.current_phase()
    is_evaluating = job.is_paused or phase == UNDECIDED or evaluation.kept()
    return "evaluation" if is_evaluating else phase or "outside"


def _module_calls(frames: list[tuple[FrameType, int]]) -> list[dict[str, Any]]:
    """The arguments of each module's call, innermost first."""
    calls = (frame.f_locals for frame, _ in frames if frame.f_code.co_name == "_wrapped_call_impl")
    return [each for each in calls if isinstance(each.get("self"), torch.nn.Module)]


def _module_near_node() -> str | None:
    """A backward pass has no module on its stack. This is the one with the nearest weight."""
    nodes = collections.deque([torch._C._current_autograd_node()])
    for _ in range(_MOST_NODES):
        if not nodes or not (node := nodes.popleft()):
            break
        if (weight := getattr(node, "variable", None)) is not None:
            return models.name_of_owner([weight]) or None
        nodes += (following for following, _ in node.next_functions if following)
    return None


def _batch_of(call: dict[str, Any]) -> Batch | None:
    inputs = call["kwargs"].get("input_ids"), *call["args"], *call["kwargs"].values()
    for each in inputs:
        if isinstance(each, torch.Tensor) and not each.is_nested and each.dim():
            return Batch.of(each.shape, not each.is_floating_point() and each.dim() == 2)
    return None


def _stack_of(thread: int | None) -> list[tuple[FrameType, int]]:
    """Without the hook's frames. One of those that held this list would be in a cycle with it, and all the
    tensors in the job's frames would outlive the error that the job catches, until the collector next ran."""
    frames = traceback.walk_stack(sys._current_frames().get(thread or 0) or sys._getframe())
    return [each for each in frames if not each[0].f_code.co_filename.startswith(allocator.HOOK)]


def _scene(device: int) -> dict[str, object]:
    """Autograd's thread has no stack of its own, but for a checkpoint's."""
    frames = _stack_of(None)
    calls, phase, memory = _module_calls(frames), _phase(), usage.state.memory
    if phase == "backward" and not calls:
        frames = _stack_of(job.thread)
    # Many jobs run out before their first backward pass, and the advice is in their framework's terms too.
    if phase == "forward" and "framework" not in job.settings:
        job.configure(framework=detection.in_charge())
    module = models.facts_of(calls[0]["self"]).name if calls else None
    batch = _batch_of(calls[-1]) if calls and phase == "evaluation" else memory.batch
    found = census.take(device)
    parts = {"parameters": census.PARAMETERS, "gradients": census.GRADIENTS, "optimizer": census.OPTIMIZER}
    return {
        "phase": phase,
        "module": module or (_module_near_node() if phase == "backward" else None),
        "frames": stacks.text_of(frames),
        **(batch._asdict() if batch else {}),
        "usual_elements": statistics.median_low(memory.latest_elements) if memory.latest_elements else None,
        "most_elements": memory.most_elements or None,
        **{name: found.bytes_of(part) for name, part in parts.items() if found.part_at},
    }


def _observe(device: int, requested: int, limit: int, free: int) -> None:
    """It runs before the exception is raised, so all that the job held is still there."""
    state.failures += 1
    state.last = job.step, device
    tracer.allocation_fails()
    usage.state.memory.batch_fits = False
    _, allocated, reserved = allocator.read(device)
    total = torch.cuda.get_device_properties(device).total_memory
    scene: dict[str, object] = {}
    with contained("the scene of a failed allocation"):
        scene = _scene(device)
    sizes = {"allocated": allocated, "reserved": reserved, "free": free, "total": total}
    fields = {**sizes, "limit": limit if 0 < limit < total else None, **scene}
    nvtx.mark(
        "failed_allocation",
        step=job.step,
        position=state.failures,
        device=device,
        requested=requested,
        **fields,
    )


def _job_fails() -> None:
    if not state.last or state.last[0] != job.step:
        return
    tracer.job_fails()
    device = state.last[1]
    known = census.take(device).part_at
    others = (each for address, each in census.python_tensors(device).items() if address not in known)
    groups = census.largest_groups(others, _MOST_SHAPES)
    for tensor, count in groups:
        fields = {
            "name": tensor.text,
            "bytes": tensor.size * count,
            "count": count,
            "graph": tensor.has_graph,
        }
        nvtx.mark("memory_holder", step=job.step, kind="tensors", **fields)
    if kept := evaluation.kept():
        # The first batches and the last few are not in what was measured.
        alike = (each.text for each, count in groups if 0.5 <= each.size * count / kept.size <= 3)
        sizes = {"bytes": kept.size, "count": kept.batches, "graph": kept.has_graph}
        nvtx.mark("memory_holder", step=job.step, kind="kept", name=next(alike, None), **sizes)


def _attach() -> None:
    if torch._C._cuda_getAllocatorBackend() == "native":
        torch._C._cuda_attach_out_of_memory_observer(shielded(_observe))


def install() -> None:
    """A model may not even fit on the GPU, so the observer comes as soon as the job starts CUDA."""
    exits.at_failure.append(shielded(_job_fails))
    torch.cuda._lazy_call(shielded(_attach))
