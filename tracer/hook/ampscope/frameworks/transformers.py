"""Hugging Face's Trainer, with Accelerate under it and TRL's trainers on top.

Its steps, outcomes and losses are those of a plain loop: the mean of the ranks' losses is what it logs.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from ..core import patching
from ..core.job import job
from ..core.probes import Probe, Target, targets_in
from ..loop import pauses

# TRL's online trainers, such as those for GRPO and RLOO, and their subclasses have this method.
_ROLLOUTS = "_generate_and_score_completions"


def _training_begins(trainer: Any, /, *args: Any, **kwargs: Any) -> None:
    """TRL adds trainers and moves them between its modules, so they are known by their method."""
    kind = type(trainer)
    if "trl" in sys.modules and hasattr(kind, _ROLLOUTS):
        patching.patch_method_once(kind, _ROLLOUTS, pauses.ROLLOUTS, f"TRL's {_ROLLOUTS}")


def _step_begins(trainer: Any, /, *args: Any, **kwargs: Any) -> None:
    if job.step == 0:
        job.own_count = trainer.state.global_step


def targets() -> Iterator[Target]:
    trainer, saves = "transformers.trainer", pauses.CHECKPOINT
    yield Target(trainer, "Trainer.train", Probe(_training_begins))
    yield Target(trainer, "Trainer._prepare_inputs", Probe(_step_begins))
    yield from targets_in(trainer, saves, "Trainer._save_checkpoint", "Trainer.save_model")
    yield from targets_in(trainer, pauses.EVALUATION, "Trainer.evaluate", "Trainer.predict")
    yield from targets_in("accelerate.accelerator", saves, "Accelerator.save_state", "Accelerator.save_model")
