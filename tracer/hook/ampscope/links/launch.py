"""Joins the ranks, under whichever launcher started them."""

from __future__ import annotations

import datetime
import os
import re
import sys
from typing import Any

import torch
import torch.distributed as dist

# The rank, the number of ranks and the rank within its host. The innermost launcher comes first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
)


def first_node(nodes: str) -> str:
    """Of a list in Slurm's form, such as "gpu[007-009,012],login1"."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0]


def _master_address(ranks: int) -> str:
    if nodes := os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST"):
        return first_node(nodes)
    if str(ranks) in (os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"), os.environ.get("MPI_LOCALNRANKS")):
        return "127.0.0.1"
    sys.exit("ampscope.links: MASTER_ADDR is not set. Set it on every rank, to the host of rank 0.")


def join(backend: str | None, seconds: float) -> Any:
    """Returns the device that this rank sends from."""
    names = next((each for each in _LAUNCHERS if each[0] in os.environ and each[1] in os.environ), None)
    if names is None or int(os.environ[names[1]]) < 2:
        sys.exit("ampscope.links: it needs two ranks or more. Start it with torchrun, mpirun or srun.")
    rank, ranks = int(os.environ[names[0]]), int(os.environ[names[1]])
    if "MASTER_ADDR" not in os.environ:
        os.environ["MASTER_ADDR"] = _master_address(ranks)
    os.environ.setdefault("MASTER_PORT", "29500")

    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    backend = backend or ("nccl" if has_nccl else "gloo")
    if backend == "nccl" and not has_nccl:
        sys.exit("ampscope.links: this PyTorch has no GPU or no NCCL. Use --backend gloo.")
    device = torch.device("cpu")
    if backend == "nccl":
        device = torch.device("cuda", int(os.environ.get(names[2], rank)) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(backend, rank=rank, world_size=ranks, timeout=datetime.timedelta(seconds=seconds))
    return device


def leave() -> None:
    dist.destroy_process_group()
