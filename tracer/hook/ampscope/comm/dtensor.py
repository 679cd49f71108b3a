"""What DTensor's redistributions are for."""

from __future__ import annotations

from typing import Any

import torch

from ..core import native
from ..core.job import UNDECIDED, job
from ..core.probes import ACTIVATIONS, GRADIENTS, OTHER, PARAMETERS, Intent

_PARTIAL_GRADIENTS = Intent("gradients", ops=("allreduce", "reducescatter"))


def redistribution(local_tensor: Any, *args: Any, **kwargs: Any) -> Intent | None:
    # FSDP redistributes the gradients that tensor parallelism has left partial.
    if (outer := native.current_intent()) and outer.purpose and (not outer.ops or "allreduce" in outer.ops):
        return None
    phase = native.current_phase()
    if job.in_backward or phase in ("forward", UNDECIDED):
        return ACTIVATIONS
    if local_tensor.numel() == 1:
        return OTHER
    # Sequence parallelism leaves the gradients of its norms partial until they are used.
    return _PARTIAL_GRADIENTS if phase == "optimizer" else None


def forward(context: Any, tensor: Any, *args: Any, **kwargs: Any) -> Intent | None:
    """A model may shard its weights with DTensor alone, and gather each as it needs it."""
    if not isinstance(tensor, torch.nn.Parameter):
        return None
    context.redistributes_weight = True
    return PARAMETERS


def backward(context: Any, *args: Any) -> Intent | None:
    return GRADIENTS if hasattr(context, "redistributes_weight") else None
