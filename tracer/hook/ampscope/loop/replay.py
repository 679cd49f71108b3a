"""Runs a batch again at a lower loss scale, where a GradScaler would have thrown it away."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ..core.job import job


class _Start:
    """All that a forward pass changes."""

    def __init__(self, models: list[Any]) -> None:
        self._buffers = [
            (module, name, buffer, buffer.detach().clone())
            for model in models
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
        ]
        self._devices = {weight.device for model in models for weight in model.parameters() if weight.is_cuda}
        self._generators = [torch.cuda.get_rng_state(device) for device in self._devices]
        self._torch, self._python = torch.get_rng_state(), random.getstate()
        self._numpy = sys.modules["numpy.random"].get_state() if "numpy.random" in sys.modules else None

    def restore(self) -> None:
        with torch.no_grad():
            for module, name, buffer, value in self._buffers:
                is_same = module._buffers.get(name) is buffer and buffer.shape == value.shape
                # A cache that has grown goes with attributes that say so, and gives the same results.
                if is_same or name not in module._non_persistent_buffers_set:
                    module._buffers[name] = (
                        buffer.copy_(value) if buffer.shape == value.shape else value.clone()
                    )
        for device, state in zip(self._devices, self._generators):
            torch.cuda.set_rng_state(state, device)
        torch.set_rng_state(self._torch)
        random.setstate(self._python)
        if self._numpy is not None:
            sys.modules["numpy.random"].set_state(self._numpy)


class _Attempt:
    """Makes the ranks agree on an overflow before any of them updates its weights."""

    def __init__(self, scaler: Any, group: Any, may_replay: bool) -> None:
        self._scaler, self._group, self._may_replay = scaler, group, may_replay
        self._scale, self._step, self._update = scaler.scale, scaler.step, scaler.update
        self._losses: list[Any] = []
        self._any_applied = self._has_updated = False
        self.optimizers: list[Any] = []
        self.is_repeated = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        ours = {"scale": self._scale_loss, "step": self._step_together, "update": self._update_scale}
        replaced = {name: vars(self._scaler)[name] for name in ours if name in vars(self._scaler)}
        vars(self._scaler).update(ours)
        try:
            yield
        finally:
            for name in ours:
                del vars(self._scaler)[name]
            vars(self._scaler).update(replaced)

    def _scale_loss(self, outputs: Any) -> Any:
        if isinstance(outputs, torch.Tensor):
            self._losses.append(getattr(outputs, "_local_tensor", outputs).detach())
        return self._scale(outputs)

    def _update_scale(self, *args: Any, **kwargs: Any) -> None:
        self._has_updated = True
        self._update(*args, **kwargs)

    def _step_together(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        states = self._scaler._per_optimizer_states
        if states[id(optimizer)]["stage"].name == "READY":
            self._scaler.unscale_(optimizer)
        flags = list(states[id(optimizer)]["found_inf_per_device"].values())
        overflowed, loss_is_bad = self._agree(
            any(flag.item() for flag in flags), not all(loss.isfinite().all().item() for loss in self._losses)
        )
        for flag in flags:
            flag.fill_(overflowed)
        # No scale makes a loss finite, and an update that was applied cannot be taken back.
        if overflowed and self._may_replay and not (loss_is_bad or self._any_applied):
            job.will_replay = self.is_repeated = True
        if self.is_repeated:
            for flag in flags:
                flag.fill_(1)
        self._any_applied |= not (overflowed or self.is_repeated)
        self.optimizers.append(optimizer)
        return self._step(optimizer, *args, **kwargs)

    def _agree(self, *facts: bool) -> list[bool]:
        distributed = torch.distributed
        if not (distributed.is_available() and distributed.is_initialized()):
            return list(facts)
        values = torch.tensor(facts, dtype=torch.float32, device=self._scaler._scale.device)
        distributed.all_reduce(values, distributed.ReduceOp.MAX, self._group)
        return [bool(value) for value in values.tolist()]

    def lower_scale(self) -> None:
        """For a loop that calls update() only after its last attempt."""
        if not self._has_updated:
            self._scaler.update()


def attempts(model: Any, scaler: Any, limit: int, group: Any) -> Iterator[int]:
    if scaler is None or not scaler.is_enabled():
        yield 0
        return
    models = [model] if isinstance(model, torch.nn.Module) else list(model)
    start = _Start(models)
    try:
        for number in range(limit + 1):
            # Below a scale of 1, gradients only shrink.
            attempt = _Attempt(scaler, group, may_replay=number < limit and scaler.get_scale() > 1)
            with attempt.watching():
                yield number
            if not attempt.optimizers:
                raise RuntimeError(
                    "the body of `for ... in ampscope.replay()` must call scaler.step(optimizer)"
                )
            if not attempt.is_repeated:
                return
            attempt.lower_scale()
            job.begin_replay()
            for holder in (*attempt.optimizers, *models):
                holder.zero_grad()
            start.restore()
    finally:
        job.will_replay = False
