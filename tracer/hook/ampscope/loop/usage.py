"""What each step worked on, and with how much memory."""

from __future__ import annotations

import collections
import inspect
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from ..core import forks, native
from ..core.capture import Capture
from ..core.job import job
from ..core.own_time import own_time
from ..core.readback import Values, can_read, snapshot, stored_in
from ..fingerprints.batches import inputs
from . import models, operators
from .memory import Memory

_MOST_FOLLOWERS = 1000


def _first_tensor(values: Any) -> Any:
    for value in values:
        if isinstance(value, torch.Tensor):
            return value
    return None


def _named_inputs(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Mapping[str, Any]:
    if args and isinstance(args[0], (dict, collections.UserDict)):
        return stored_in(args[0])
    if len(args) < 2:
        return kwargs
    function = models.unwrapped(module).forward if isinstance(module, torch.nn.Module) else module
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return {**dict(zip(names, args)), **kwargs}


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.memory = Memory()
        self._followers: set[int] = set()
        self.forget_attempt()

    def forget_attempt(self) -> None:
        self.sampled = False
        # Where a loop calls a model's parts one by one, only the first sees the batch.
        self._first_module: int | None = None
        self._followed_last_time, self._followers = self._followers, set()
        self._kept: Any = None
        self._masked = 0

    def batch_fields(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """For the range `model`. `callee` is a module or a compiled function."""
        # One that came later in the last step may run between two steps, as a GAN's generator draws samples.
        if self._first_module is None and id(callee) not in self._followed_last_time:
            self._first_module = id(callee)
        if self._first_module != id(callee):
            if self._first_module is not None and len(self._followers) < _MOST_FOLLOWERS:
                self._followers.add(id(callee))
            return ""
        named = _named_inputs(callee, args, kwargs)
        batch = _first_tensor((named.get("input_ids"), *args, *named.values()))
        if batch is None and args and isinstance(args[0], (list, tuple)):
            batch = _first_tensor(args[0])
        if not (job.capture or job.attempt):
            inputs.pass_begins(None if batch is None or batch.is_nested or not batch.dim() else batch)
        if batch is None or batch.is_nested or not (shape := batch.shape):
            return ""
        is_tokens = batch.dtype in (torch.int64, torch.int32) and (len(shape) == 2 or "input_ids" in named)
        self.memory.batch_begins(shape, is_tokens)
        if job.samples.operators or job.capture:
            operators.counter.add_batch(shape, is_tokens)
        if is_tokens and not job.capture:
            self._count_padding(named.get("attention_mask"), shape)
        # A replay runs the same batch again.
        if job.attempt:
            return ""
        return f" samples={shape[0]} elements={shape.numel()}" + (f" length={shape[-1]}" if is_tokens else "")

    def _count_padding(self, mask: Any, shape: Any) -> None:
        # It takes two kernels and a copy, so in a long run some steps stand for all.
        is_due = job.step < 64 or job.step % 17 == 0
        if is_due and isinstance(mask, torch.Tensor) and mask.shape == shape and can_read(mask):
            kept = (mask > 0).sum()
            self._kept = kept if self._kept is None else self._kept + kept
            self._masked += mask.numel()

    def _report_padding(self) -> None:
        step, masked = job.step, self._masked

        def publish(values: Values) -> None:
            # A mask that is added to the scores has nothing above 0.
            if values[0]:
                native.mark(f"usage step={step} padding={1 - values[0] / masked}")

        job.readback.request([snapshot(self._kept)], publish)

    def step_ends(self) -> None:
        fields = self.memory.step_ends() + (" sampled=1" if self.sampled or own_time.was_measured else "")
        if sampling := own_time.take():
            fields += f" sampling_ns={sampling}"
        if fields:
            native.mark(f"usage step={job.step}{fields}")
        if self._masked:
            self._report_padding()
        self.forget_attempt()


state = State()
forks.reset_in_children(state)


# Each replay of a CUDA graph gets a batch, whatever else runs in its step.
_of_captures: weakref.WeakKeyDictionary[Capture, State] = weakref.WeakKeyDictionary()


def captured_batch_fields(
    capture: Capture, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> str:
    return _of_captures.setdefault(capture, State()).batch_fields(callee, args, kwargs)


def install() -> None:
    job.at_step_end.append(state.step_ends)
    job.at_replay.append(state.forget_attempt)
