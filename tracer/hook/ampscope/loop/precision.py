"""The type that the job computes in, and the device that it trains on."""

from __future__ import annotations

from typing import Any

import torch

from ..core import compat
from ..core.job import job
from . import models, updates

# Engines that scale the loss and drop steps out of our sight.
_OWN_SCALING = ("deepspeed.", "megatron.", "colossalai.", "apex.")


def is_due() -> bool:
    """Autocast may be on for inner modules only. The limit is for a job that never leaves step 0."""
    return job.step == 0 and job.in_step and job.modules_inspected < 10_000


def inspect(module: Any) -> None:
    job.modules_inspected += 1
    weight = next(module.parameters(), None)
    if weight is None or not weight.is_floating_point():
        return
    if weight.is_cuda and job.device is None:
        job.device = weight.device.index
        job.announce()
    computes_in(compat.autocast_dtype(weight) or weight.dtype)
    if type(module).__module__.startswith(_OWN_SCALING):
        updates.state.expects_scaler = True


def computes_in(dtype: Any) -> None:
    """The narrowest type stands for the job."""
    if "dtype" not in job.settings or (dtype.itemsize < 4 and job.settings["dtype"] != "fp16"):
        job.configure(dtype=models.dtype_name(dtype))
    if dtype == torch.float16:
        updates.state.expects_scaler = True
