"""Annotates a PyTorch job for `ampscope record` and nsys.

`record` installs the hook by itself. The other calls are for loops whose steps it cannot see, and cost next
to nothing when no profiler is attached. docs/reference/hook.md describes them.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat

from .core.imports import when_imported
from .core.job import Phase, job, pause
from .core.nvtx import masked

if TYPE_CHECKING:
    from ._report import Report

__all__ = ["Step", "config", "install", "load", "phase", "replay", "step"]


def install() -> None:
    """Hooks PyTorch, now or when it is imported. Call it before the model and the optimizer are made."""

    def hook(_torch: object) -> None:
        from . import _hook

        _hook.install()

    when_imported("torch", hook)


def load(*inputs: str | os.PathLike[str], **options: object) -> Report:
    """The report on one run. Options are those of `ampscope report`, as in `last=100` or `steps="10:20"`.

    Raises ValueError, with the program's message, for an input or an option that it refuses.
    """
    from ._report import Report

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return Report([*flags, *(os.path.abspath(path) for path in inputs)])


class Step:
    """The step under way."""

    def __init__(self, number: int) -> None:
        self.number = number

    def update(
        self,
        outcome: Literal["applied", "skipped", "unknown"],
        *,
        scale: SupportsFloat | None = None,
        next_scale: SupportsFloat | None = None,
        loss: SupportsFloat | None = None,
        scaler: int = 0,
    ) -> None:
        """Says how the step ended, in place of what the hook saw. Tensors are read without waiting."""
        if outcome not in ("applied", "skipped", "unknown"):
            raise ValueError(f"the outcome is 'applied', 'skipped' or 'unknown', not {outcome!r}")
        job.report_own(self.number, scaler, outcome, scale, next_scale, loss)


@contextlib.contextmanager
def step() -> Iterator[Step]:
    """One attempt to update the weights. From the first call on, the hook marks no steps of its own."""
    number = job.begin_own_step()
    try:
        yield Step(number)
    finally:
        job.end_step()


def phase(
    name: Literal["data", "forward", "backward", "optimizer", "evaluation", "checkpoint", "rollouts"],
) -> contextlib.AbstractContextManager[None]:
    """Counts the time inside it for that phase of a step, or for that pause between steps."""
    if name in ("evaluation", "checkpoint", "rollouts"):
        return pause(name)
    if name not in ("data", "forward", "backward", "optimizer"):
        known = "'data', 'forward', 'backward', 'optimizer', 'evaluation', 'checkpoint' or 'rollouts'"
        raise ValueError(f"the phase is {known}, not {name!r}")
    return Phase(name)


def replay(model: Any, scaler: Any, *, limit: int = 32, group: Any = None) -> Iterator[int]:
    """Gives attempt 0, and then 1, 2, ... for as long as the loop's body overflows, at most `limit` more.

    The body runs one batch up to scaler.step() and scaler.update(). Before each replay the gradients are
    cleared, and the random state and the buffers of `model`, a module or several, are restored. Every rank of
    `group` must make the call. It waits for the device, and needs no profiler.
    """
    if limit < 0:
        raise ValueError(f"the limit is a number of replays, 0 or more, not {limit!r}")
    from .loop.replay import attempts

    return attempts(model, scaler, limit, group)


def config(**settings: object) -> None:
    """Adds settings to the run's configuration, which reports show and compare."""
    job.own_settings.difference_update(settings)
    plain = (type(None), int, float)
    job.configure(
        **{key: each if isinstance(each, plain) else masked(str(each), key) for key, each in settings.items()}
    )
    job.own_settings.update(settings)
