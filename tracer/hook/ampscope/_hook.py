"""Installs the hook. A part that fails leaves a note, and the others go on."""

from __future__ import annotations

import functools

import torch

from . import _targets
from .comm import collectives, ddp, functional, nccl_log
from .core import compat, containment, native, nvtx, own_gpu, patching
from .core.imports import catch_up, when_imported
from .core.job import job
from .core.probes import Target
from .endings import exits, standstills
from .fingerprints import moments, tensors
from .graphs import regions
from .loop import backward, forward, module_times, operators, pauses, stack_samples, updates, usage
from .memory import failures, host, tracing
from .numerics import bad_batches

# A launcher imports torch too, and must leave no record. So these wait until the process trains.
_missing: list[Target] = []


def _report_missing() -> None:
    if not _missing:
        return
    names = ", ".join(map(str, _missing))
    message = f"functions that the hook follows are missing, so their calls are not recorded: {names}"
    nvtx.mark("note", id="target_missing", message=message, count=len(_missing))
    for target in _missing:
        # A recording keeps only the first message of a note.
        nvtx.mark("missing", target=str(target))
    _missing.clear()


def _target_is_missing(target: Target) -> None:
    if not compat.should_have(target):
        return
    _missing.append(target)
    if target.probe in pauses.PROBES:
        job.configure(marks_pauses=0)


def _hide_from_compiler() -> None:
    containment.is_traced = compat.tracing_test()
    when_imported("torch._dynamo", lambda _: containment.use_compiler_switch(compat.compiler_switch()))
    # All shields share one code object.
    patching.never_compile(containment.shielded(int).__code__)


# The package itself may run twice: once for `record`, and again for the job's own import.
@functools.cache
def install() -> None:
    if not native.library:
        return
    with containment.contained("torch.compile"):
        _hide_from_compiler()
    job.configure(torch_version=str(torch.__version__))
    job.at_announcement += [catch_up, _report_missing]
    job.at_step_end.append(_report_missing)
    parts = [
        forward,
        backward,
        updates,
        pauses,
        operators,
        moments,
        tensors,
        usage,
        tracing,
        failures,
        host,
        module_times,
        regions,
        bad_batches,
        exits,
        standstills,
        stack_samples,
        own_gpu,
    ]
    if torch.distributed.is_available():
        parts += [collectives, functional, ddp, nccl_log]
    for part in parts:
        with containment.contained(part.__name__):
            part.install()
    patching.install(_targets.all_targets(), _target_is_missing)
