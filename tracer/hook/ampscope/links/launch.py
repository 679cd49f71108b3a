"""Joins the ranks, under whichever launcher started them."""

from __future__ import annotations

import datetime
import os
import sys
from typing import Any

import torch
import torch.distributed as dist

from . import launchers


def join(backend: str | None, seconds: float) -> Any:
    """Returns the device that this rank sends from."""
    place = launchers.place_in(os.environ)
    if place is None or place.ranks < 2:
        sys.exit("ampscope.links: it needs two ranks or more. Start it with torchrun, mpirun or srun.")
    rank, ranks, local_rank = place
    address = os.environ.get("MASTER_ADDR") or launchers.master_address(os.environ, ranks)
    if not address:
        sys.exit("ampscope.links: MASTER_ADDR is not set. Set it on every rank, to the host of rank 0.")
    os.environ["MASTER_ADDR"] = address
    os.environ.setdefault("MASTER_PORT", "29500")

    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    backend = backend or ("nccl" if has_nccl else "gloo")
    if backend == "nccl" and not has_nccl:
        sys.exit("ampscope.links: this PyTorch has no GPU or no NCCL. Use --backend gloo.")
    device = torch.device("cpu")
    if backend == "nccl":
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(backend, rank=rank, world_size=ranks, timeout=datetime.timedelta(seconds=seconds))
    return device


def leave() -> None:
    dist.destroy_process_group()
