"""What a launcher's variables say of this rank."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

# The rank, the number of ranks and the rank within its host. The innermost launcher comes first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
)


class Place(NamedTuple):
    rank: int
    ranks: int
    local_rank: int


def place_in(variables: Mapping[str, str]) -> Place | None:
    """Nothing without a launcher."""
    found = [
        (int(variables[rank]), int(variables[ranks]), variables.get(local))
        for rank, ranks, local in _LAUNCHERS
        if variables.get(rank, "").isdigit() and variables.get(ranks, "").isdigit()
    ]
    if not found:
        return None
    rank, ranks, _ = found[0]
    # `srun --mpi=pmi2`, or a script that exports RANK, leaves the local rank to Slurm's own variable.
    local = next((each[2] for each in found if each[:2] == (rank, ranks) and each[2]), rank)
    return Place(rank, ranks, int(local))


def master_address(variables: Mapping[str, str], ranks: int) -> str | None:
    """The host of rank 0, where the variables show it."""
    if str(ranks) in (variables.get("OMPI_COMM_WORLD_LOCAL_SIZE"), variables.get("MPI_LOCALNRANKS")):
        return "127.0.0.1"
    # Open MPI's mpirun starts a step on every host but its own, which has rank 0.
    step = None if "OMPI_COMM_WORLD_RANK" in variables else variables.get("SLURM_STEP_NODELIST")
    nodes = step or variables.get("SLURM_JOB_NODELIST")
    # Slurm's lists have the form "gpu[007-009,012],login1".
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).partition(",")[0] if nodes else None
