"""Installs every part of the hook. A part that fails leaves a note, and the others go on."""

from __future__ import annotations

import functools

import torch

from . import (
    _bad_batches,
    _collectives,
    _ddp,
    _deepspeed,
    _dtensor,
    _endings,
    _flops,
    _fsdp,
    _functional,
    _groups,
    _module_times,
    _norms,
    _passes,
    _patching,
    _pauses,
    _pipelining,
    _routine,
    _scalers,
    _standstills,
    _updates,
    _usage,
)


# The package itself may run twice: once for `record`, and again for the job's own import.
@functools.cache
def install() -> None:
    with _patching.contained("torch.compile"):
        _patching.hide_from_compiler(torch)
    parts = [_passes, _updates, _scalers, _pauses, _usage, _flops, _module_times]
    parts += [_norms, _bad_batches, _endings, _standstills, _routine]
    if torch.distributed.is_available():
        parts += [_collectives, _functional, _groups, _ddp, _dtensor, _fsdp, _pipelining, _deepspeed]
    for part in parts:
        with _patching.contained(part.__name__):
            part.install()
