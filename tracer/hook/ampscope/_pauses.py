"""What keeps a job from training for a while: checkpoints, evaluation, compiling and garbage collection."""

from __future__ import annotations

import atexit
import functools
import gc
from typing import Any

import torch

from . import _forks, _models, _native, _nvtx, _patching, _progress
from ._patching import Watch
from ._steps import job, pause

_MOST_MODULES = 1000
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


class State:
    """Calls without gradients that recur in each step, such as a teacher's, are training."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._trained: set[int] = set()
        self._called: set[int] = set()
        self._called_in_last_step: set[int] = set()
        self._in_a_row = 0
        # Calls of a trained model in eval() mode: in this step, and the fewest in any so far.
        self._switched = 0
        self._usually_switched: int | None = None
        self.collection: int | None = None
        self.compilation: int | None = None

    def is_evaluation(self, callee: Any) -> bool:
        """To be asked once of each outermost call, of a module or of a compiled function."""
        is_module = isinstance(callee, torch.nn.Module)
        key = id(_models.unwrapped(callee) if is_module else callee)
        in_eval_mode = is_module and not _models.unwrapped(callee).training
        if torch.is_grad_enabled():
            may_learn = is_module and not in_eval_mode and not _models.is_bare(callee)
            if may_learn and len(self._trained) < _MOST_MODULES:
                self._trained.add(key)
            self._in_a_row = 0
            return False
        self._in_a_row += 1
        # In step 0, any model may yet turn out to be trained.
        if in_eval_mode and (key in self._trained or job.step == 0):
            self._switched += 1
            if self._usually_switched is not None:
                return self._switched > self._usually_switched
        if len(self._called) < _MOST_MODULES:
            self._called.add(key)
        if job.step == 0 or key in self._called_in_last_step:
            return False
        return self._in_a_row > 2 or (in_eval_mode and next(callee.parameters(), None) is not None)

    def step_ends(self) -> None:
        if self._usually_switched is None or self._switched < self._usually_switched:
            self._usually_switched = self._switched
        self._called_in_last_step, self._called = self._called, set()
        self._switched = self._in_a_row = 0


state = State()
_forks.reset_in_children(state)
_progress.keep(state, live=("collection",))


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
    """It may run inside a watcher, of whose effects it is none."""
    if moment == "stop" and state.collection is not None:
        _native.end(state.collection)
        state.collection = None
    # The youngest generation takes microseconds, unless the job has let it grow.
    elif moment == "start" and job.trains and (facts["generation"] > 0 or gc.get_count()[0] > 10_000):
        state.collection = _native.start("garbage_collection")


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
