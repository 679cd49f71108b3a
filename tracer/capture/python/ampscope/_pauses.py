"""What keeps a job from training for a while: checkpoints, evaluation, compiling and garbage collection."""

from __future__ import annotations

import atexit
import functools
import gc
from typing import Any

import torch

from . import _forks, _models, _nvtx, _patching
from ._patching import Watch
from ._steps import job, pause

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
# By module. A framework's own call also holds what it does around the files or the batches.
_CHECKPOINTS = (
    ("safetensors.torch", "save_file", "save_model"),
    ("torch.distributed.checkpoint.state_dict_saver", "save", "async_save", "save_state_dict"),
    ("torch.distributed.checkpoint.state_dict", "get_state_dict", "get_optimizer_state_dict"),
    ("transformers.trainer", "Trainer._save_checkpoint", "Trainer.save_model"),
    ("accelerate.accelerator", "Accelerator.save_state", "Accelerator.save_model"),
    ("deepspeed.runtime.engine", "DeepSpeedEngine.save_checkpoint", "DeepSpeedEngine.save_16bit_model"),
    *((f"{package}.trainer.trainer", "Trainer.save_checkpoint") for package in _LIGHTNING),
)
_EVALUATIONS = (
    ("transformers.trainer", "Trainer.evaluate", "Trainer.predict"),
    *((f"{package}.loops.evaluation_loop", "_EvaluationLoop.run") for package in _LIGHTNING),
)


class _Habit:
    """How many calls of some kind in a row belong to training, because every step has had them."""

    def __init__(self, allowed: int) -> None:
        self._allowed = allowed
        self._usual: int | None = None
        self._longest = self.in_a_row = 0

    def is_exceeded_by_one_more(self) -> bool:
        self.in_a_row += 1
        self._longest = max(self._longest, self.in_a_row)
        return self._usual is not None and self.in_a_row > max(self._usual, self._allowed)

    def step_ends(self) -> None:
        self._usual = self._longest if self._usual is None else min(self._usual, self._longest)
        self._longest = self.in_a_row = 0


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:

        self._trained: set[int] = set()
        # A teacher, a frozen encoder or a GAN's generator also runs without gradients.
        self._in_eval_mode = _Habit(allowed=0)
        self._without_gradients = _Habit(allowed=2)
        self.collection: int | None = None
        self.compilation: int | None = None

    def is_evaluation(self, module: Any) -> bool:
        """To be asked once of each outermost call. A compiled function is no module."""
        model = _models.unwrapped(module) if isinstance(module, torch.nn.Module) else None
        if torch.is_grad_enabled():
            if model is not None and model.training and len(self._trained) < 1000:
                self._trained.add(id(model))
            self._in_eval_mode.in_a_row = self._without_gradients.in_a_row = 0
            return False
        if model is not None and not model.training:
            if id(model) in self._trained:
                return self._in_eval_mode.is_exceeded_by_one_more()
            if job.step == 0:  # It may yet turn out to be trained.
                self._in_eval_mode.is_exceeded_by_one_more()
        return self._without_gradients.is_exceeded_by_one_more()

    def step_ends(self) -> None:
        self._in_eval_mode.step_ends()
        self._without_gradients.step_ends()


state = State()
_forks.reset_in_children(state)


def _watch_all(name: str, paths: list[str], module: Any) -> None:
    def paused(*args: Any, **kwargs: Any) -> Watch:
        with pause(name):
            yield

    for path in paths:
        owner, _, function = path.rpartition(".")
        holder = getattr(module, owner, None) if owner else module
        if hasattr(holder, function):
            _patching.watch(holder, function, paused)


def _save(obj: Any = None, *args: Any, **kwargs: Any) -> Watch:
    # Pickling any tensor saves its storage.
    if not torch.is_storage(obj):
        with pause("checkpoint"):
            yield


def _collector_runs(moment: str, facts: dict[str, int]) -> None:
    if moment == "stop" and state.collection is not None:
        _nvtx.end(state.collection)
        state.collection = None
    # The youngest generation takes microseconds, unless the job has let it grow.
    elif moment == "start" and job.trains and (facts["generation"] > 0 or gc.get_count()[0] > 10_000):
        state.collection = _nvtx.start("garbage_collection")


def _compilation_begins(*args: Any) -> Watch:
    job.has_graphs = True
    if job.trains and state.compilation is None:
        state.compilation = _nvtx.start("compilation")
    yield


def _compilation_ends(*args: Any) -> Watch:
    if state.compilation is not None:
        _nvtx.end(state.compilation)
        state.compilation = None
    yield


def _watch_compiler(callback: Any) -> None:
    """Callbacks of our own would not outlive torch.compiler.reset()."""
    _patching.watch(callback.CompilationCallbackHandler, "run_start_callbacks", _compilation_begins)
    _patching.watch(callback.CompilationCallbackHandler, "run_end_callbacks", _compilation_ends)


def install() -> None:
    _patching.watch(torch.serialization, "save", _save)
    torch.save = torch.serialization.save
    for name, table in (("checkpoint", _CHECKPOINTS), ("evaluation", _EVALUATIONS)):
        for module, *paths in table:
            _patching.when_imported(module, functools.partial(_watch_all, name, paths))
    _patching.when_imported("torch._dynamo.callback", _watch_compiler)
    callback = _patching.shielded(_collector_runs)
    gc.callbacks.append(callback)
    atexit.register(_patching.shielded(gc.callbacks.remove), callback)
    job.at_step_end.append(state.step_ends)
    job.configure(marks_pauses=1)
