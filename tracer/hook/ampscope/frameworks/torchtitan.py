"""torchtitan's trainer.

Its class has moved between releases, and is often in `__main__`. So it is found as the object that sets up
the process group, and its parts are probed once it has made them.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from typing import Any

from ..core import patching
from ..core.job import job
from ..core.probes import Probe, Target, Watch
from ..loop import pauses
from ..loop.losses import value_of
from ..loop.updates import state

# The method that runs the passes and returns their loss, by its name up to 0.3 and from 0.4 on.
_PASSES = "forward_backward_step", "forward_backward"


def _probe_method(owner: Any, method: str, probe: Probe) -> None:
    if callable(getattr(owner, method, None)):
        patching.patch_method_once(type(owner), method, probe, f"torchtitan's {method}")


def _save(manager: Any, /, *args: Any, **kwargs: Any) -> Watch | None:
    """The loop calls it in every step."""
    return pauses.checkpoint() if manager._should_save(*args, **kwargs) else None


def _describe(trainer: Any) -> None:
    dims = getattr(trainer, "parallel_dims", None) or trainer.parallelism_context
    job.state_layout(
        pipeline=dims.pp,
        data=dims.dp_replicate,
        sharded=dims.dp_shard,
        context=dims.cp,
        tensor=dims.tp,
        expert=dims.ep,
    )
    # torchtitan increments its count at the start of a step.
    if isinstance(step := getattr(trainer, "step", None), int):
        job.own_count = max(step - 1, 0)
    # Each rank divides by the tokens of all, and the log has the sum.
    job.configure(loss_parts=dims.dp_replicate * dims.dp_shard * dims.cp)
    _probe_method(getattr(trainer, "checkpointer", None), "save", Probe(_save))
    _probe_method(getattr(trainer, "validator", None), "validate", pauses.EVALUATION)


def _passes_run(trainer: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if job.step == 0:
        _describe(trainer)
    state.losses.parts.stop()
    result = yield
    has_loss = getattr(trainer, "pp_has_last_stage", True)
    state.losses.state(value_of(getattr(result, "loss", result)) if has_loss else None)


def _trainer_starts(*args: Any, **kwargs: Any) -> None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_varnames[:1] != ("self",):
            continue
        caller = frame.f_locals.get("self")
        for method in _PASSES:
            if hasattr(type(caller), method):
                return _probe_method(caller, method, Probe(_passes_run))


def targets() -> Iterator[Target]:
    yield Target("torchtitan.distributed.utils", "init_distributed", Probe(_trainer_starts))
