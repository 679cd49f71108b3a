"""What DTensor's redistributions are for."""

from __future__ import annotations

import sys
from typing import Any

import torch

from . import _effects, _patching, _purposes
from ._patching import Watch
from ._purposes import Intent
from ._steps import current_phase, job

_ACTIVATIONS, _PARAMETERS, _GRADIENTS = Intent("activations"), Intent("parameters"), Intent("gradients")


def _is_scalar(tensor: Any) -> bool:
    return bool(tensor.numel() == 1)


def _note_weight(context: Any) -> None:
    context.redistributes_weight = True


def _is_of_weight(context: Any) -> bool:
    return hasattr(context, "redistributes_weight")


@_effects.repeatable(lambda needs, local_tensor, *args, **kwargs: needs.equal(local_tensor, _is_scalar))
def _redistribute(local_tensor: Any, *args: Any, **kwargs: Any) -> Watch:
    # FSDP redistributes the gradients that tensor parallelism has left partial.
    if _purposes.of("allreduce").purpose:
        return
    if job.in_backward or current_phase() == "forward":
        yield from _purposes.during_call(_ACTIVATIONS)
    elif _is_scalar(local_tensor):
        yield from _purposes.during_call(_purposes.OTHER)
    elif current_phase() == "optimizer":
        # Sequence parallelism leaves the gradients of its norms partial until they are used.
        yield from _purposes.during_call(Intent("gradients", ops=("allreduce", "reducescatter")))


def _is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


@_effects.repeatable(lambda needs, context, tensor, *args, **kwargs: needs.equal(tensor, _is_weight))
def _forward(context: Any, tensor: Any, *args: Any, **kwargs: Any) -> Watch:
    """A model may shard its weights with DTensor alone, and gather each as it needs it."""
    if _is_weight(tensor):
        _effects.now().do_with(context, _note_weight)
        yield from _purposes.during_call(_PARAMETERS)


@_effects.repeatable(lambda needs, context, *args: needs.equal(context, _is_of_weight))
def _backward(context: Any, *args: Any) -> Watch:
    if _is_of_weight(context):
        yield from _purposes.during_call(_GRADIENTS)


def _watch(module: Any) -> None:
    original = module.redistribute_local_tensor
    # The others have it under their own name if DTensor was imported before the hook.
    for name in ("_redistribute", "_dispatch", "_api"):
        user = sys.modules.get(f"torch.distributed.tensor.{name}")
        if getattr(user, "redistribute_local_tensor", None) is original:
            _patching.watch(user, "redistribute_local_tensor", _redistribute)
    _patching.watch(module.Redistribute, "forward", _forward)
    _patching.watch(module.Redistribute, "backward", _backward)
    # Clipping calls the private ones, and a job may call the public ones.
    _purposes.declare(
        "torch.nn.utils.clip_grad", _purposes.OTHER, "_get_total_norm", "_clip_grads_with_norm_"
    )
    _purposes.declare(
        "torch.nn.utils", _purposes.OTHER, "clip_grad_norm_", "get_total_norm", "clip_grads_with_norm_"
    )


def install() -> None:
    _patching.when_imported("torch.distributed.tensor._redistribute", _watch)
