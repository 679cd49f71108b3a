"""A DataLoader making its iterator, or fetching a batch."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

import torch

from ..core.job import Phase, job
from ..core.probes import Watch
from ..fingerprints.batches import inputs
from ..numerics import bad_batches, locating
from . import updates

_DATA = Phase("data")


def load(source: Any) -> Watch:
    """Making an iterator starts the workers, which is part of the wait for data."""
    # The loop does not wait for a thread that fetches ahead, whose loader tells only its batch size.
    in_loop = threading.get_ident() == job.thread
    if not (job.trains or updates.state.has_optimizer()) or (job.step > 2 and not in_loop):
        return
    if in_loop:
        updates.state.batch_begins()
        if locating.enabled:
            locating.locator.batch_begins()
    with _DATA if in_loop else contextlib.nullcontext():
        result = yield
    gave_batch = in_loop and not isinstance(source, torch.utils.data.DataLoader)
    if gave_batch:
        inputs.loader_gave(source)
    if bad_batches.folder and gave_batch:
        bad_batches.keeper.loader_gave(result)
    if job.step <= 2 and torch.is_grad_enabled():
        sampler = getattr(source, "_index_sampler", None)
        job.batch_size = getattr(sampler, "batch_size", None)
        if gave_batch:
            job.batches[id(sampler)] += 1
