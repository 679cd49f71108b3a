"""Tells `record` which GPU to sample. In a container, the driver's list of processes cannot."""

from __future__ import annotations

import os

import torch

from .job import job, spool


def _announce() -> None:
    path = os.path.join(spool or "", f"{os.uname().nodename}-{os.getpid()}.gpu")
    if job.device is None or os.path.exists(path):
        return
    if uuid := getattr(torch.cuda.get_device_properties(job.device), "uuid", None):
        with open(path, "w") as file:
            file.write(f"GPU-{uuid}\n")


def install() -> None:
    if spool:
        job.at_announcement.append(_announce)
