"""Keeps the inputs of a step whose loss spiked or whose values were not finite, for --save-bad-batch."""

from __future__ import annotations

import atexit
import collections
import dataclasses
import math
import os
import re
import sys
import time
from collections.abc import Mapping
from typing import Any

import torch

from ..core import compat, forks, nvtx, patching
from ..core.containment import pass_on_signal, shielded
from ..core.job import job
from ..core.readback import can_read, snapshot, stored_in
from ..loop import models
from .loss_watch import LossWatch

folder = os.environ.get("AMPSCOPE_SAVE_BAD_BATCH")

# A rank writes this many files for spikes, and as many again for values that were not finite.
_MOST_FILES = 3
_MOST_BYTES = 256 << 20
_MOST_ITEMS = 10_000
_FILE = re.compile(r"step(\d+)-rank(\d+)(-\d+)?\.pt")


@dataclasses.dataclass
class Batch:
    """Copies, since a loop may reuse its tensors before the step's values have come back from the device."""

    step: int
    loaded: list[Any] = dataclasses.field(default_factory=list)
    calls: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    targets: list[Any] = dataclasses.field(default_factory=list)
    bytes: int = 0
    items: int = 0
    is_whole: bool = True

    def copy(self, value: Any, depth: int = 6) -> Any:
        """Only what torch.load() takes with weights_only=True. Anything else becomes None."""
        self.items += 1
        is_tensor = isinstance(value, torch.Tensor)
        if is_tensor:
            value = getattr(value, "_local_tensor", value)
            # A tensor with a grad_fn is an activation, which can be recomputed from the inputs.
            if value.grad_fn is not None:
                return None
        size = value.numel() * value.element_size() if is_tensor else len(value) if type(value) is str else 0
        if depth == 0 or self.items > _MOST_ITEMS or self.bytes + size > _MOST_BYTES:
            self.is_whole = False
            return None
        self.bytes += size
        if is_tensor and can_read(value):
            return value.detach().clone()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if dataclasses.is_dataclass(type(value)):
            value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        if isinstance(value, (dict, collections.UserDict)):
            value = stored_in(value)
        if isinstance(value, Mapping):
            return {
                key if type(key) is int else str(key): self.copy(each, depth - 1)
                for key, each in value.items()
            }
        if isinstance(value, (list, tuple)):
            return [self.copy(each, depth - 1) for each in value[:_MOST_ITEMS]]
        self.is_whole = False
        return None


def _to_host(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_host(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_to_host(each) for each in value]
    return value.to("cpu", non_blocking=True) if isinstance(value, torch.Tensor) else value


def _rank() -> int:
    distributed = torch.distributed
    return distributed.get_rank() if distributed.is_available() and distributed.is_initialized() else 0


class Keeper:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._batch: Batch | None = None
        self._began = time.time()
        self._files: collections.Counter[bool] = collections.Counter()
        self._rank = 0
        self._losses: dict[int, LossWatch] = collections.defaultdict(LossWatch)
        self._was_bad = self._was_applied = False
        # A step whose own loss was fine and whose gradients were not: another rank may be the cause.
        self._doubtful: Batch | None = None

    def _current(self) -> Batch | None:
        if self._batch is None:
            self._batch, self._rank = Batch(job.step), _rank()
        return None if job.is_paused or not torch.is_grad_enabled() else self._batch

    def loader_gave(self, value: Any) -> None:
        # These fetch ahead, so what their loader gives is not this step's batch.
        if "accelerate.data_loader" in sys.modules or job.settings.get("framework") == "lightning":
            return
        # What came before a first call was fetched ahead, or was an evaluation's.
        if self._batch and not self._batch.calls:
            self._batch = None
        if batch := self._current():
            batch.loaded.append(batch.copy(value))

    def module_called(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not (batch := self._current()):
            return
        batch.step = job.step
        call = {
            "module": models.facts_of(callee).name if isinstance(callee, torch.nn.Module) else callee.__name__
        }
        states = {"rng_state": torch.get_rng_state()}
        if job.device is not None:
            states["cuda_rng_state"] = torch.cuda.get_rng_state(job.device)
        batch.calls.append(batch.copy({**call, **states, "args": args, "kwargs": kwargs}))

    def loss_computed(self, target: Any) -> None:
        if job.in_step and not (job.in_backward or compat.traces_model()) and (batch := self._current()):
            batch.targets.append(batch.copy(target))

    def take(self) -> Batch | None:
        batch, self._batch = self._batch, None
        # The loader is not asked again for a replay.
        if batch and job.will_replay:
            self._batch = Batch(batch.step, batch.loaded)
        return batch

    def judge(
        self, batch: Batch, history: int, applied: bool, loss: float | None, norm: float | None
    ) -> None:
        if self._doubtful and batch.step > self._doubtful.step + 2:
            self.settle_doubt()
        loss_is_bad = loss is not None and (not math.isfinite(loss) or self._losses[history].stands_out(loss))
        norm_is_bad = applied and norm is not None and not math.isfinite(norm)
        # A bad update harms the weights of every rank, and with them the steps that follow.
        follows = self._was_applied and (
            self._was_bad or (loss_is_bad and self._saved_elsewhere(batch.step - 2, batch.step))
        )
        if loss_is_bad and not follows:
            self._save(batch, loss)
        elif norm_is_bad and not follows:
            self._doubtful = batch
        self._was_bad, self._was_applied = loss_is_bad or norm_is_bad, applied

    def settle_doubt(self) -> None:
        batch, self._doubtful = self._doubtful, None
        if batch and not self._saved_elsewhere(batch.step, batch.step + 1):
            self._save(batch, None)

    def _saved_elsewhere(self, first: int, end: int) -> bool:
        with os.scandir(folder) as entries:
            return any(
                first <= int(name[1]) < end
                and int(name[2]) != self._rank
                and entry.stat().st_mtime >= self._began
                for entry in entries
                if (name := _FILE.fullmatch(entry.name))
            )

    def _save(self, batch: Batch, loss: float | None) -> None:
        is_spike = loss is not None and math.isfinite(loss)
        self._files[is_spike] += 1
        if self._files[is_spike] > _MOST_FILES:
            nvtx.note("batch_not_saved", "bad batches came after the first few, and were not written")
            return
        content = _to_host({"loaded": batch.loaded, "calls": batch.calls, "targets": batch.targets})
        content.update(step=batch.step, rank=self._rank, loss=loss, complete=batch.is_whole)
        # A value that is asked for after those copies arrives after them.
        fence = (
            None if job.device is None else snapshot(torch.zeros((), device=torch.device("cuda", job.device)))
        )
        job.readback.request([fence], lambda _: self._write(content))

    def _write(self, content: dict[str, Any]) -> None:
        stem = os.path.join(folder or "", f"step{content['step']}-rank{self._rank}")
        path = f"{stem}-{os.getpid()}.pt" if os.path.lexists(f"{stem}.pt") else f"{stem}.pt"
        try:
            # For its owner alone, since it holds the job's data.
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                # Not the probed torch.save(), for which this would be a checkpoint.
                patching.unprobed(torch.save)(content, file)
        except (OSError, RuntimeError) as error:
            pass_on_signal(error)
            nvtx.note("batch_not_saved", f"bad batches could not be written, such as {path}: {error}")
            return
        nvtx.mark("saved_batch", step=content["step"], path=path)


keeper = Keeper()
forks.reset_in_children(keeper)


def loss_function(input: Any = None, target: Any = None, *args: Any, **kwargs: Any) -> None:
    keeper.loss_computed(target)


def _job_ends() -> None:
    job.readback.drain()
    keeper.settle_doubt()


def install() -> None:
    if folder:
        atexit.register(shielded(_job_ends))
