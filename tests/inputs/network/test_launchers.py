"""How the link test finds its place under each launcher."""

import pytest
from support.nccl import load_of_link_test

launchers = load_of_link_test("launchers")
SRUN = {"SLURM_PROCID": "6", "SLURM_NTASKS": "8", "SLURM_LOCALID": "3"}
JOB = {"SLURM_JOB_NODELIST": "gpu[007-009,012],login1"}
STEP = {**JOB, "SLURM_STEP_NODELIST": "gpu[008-009]"}


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, None),
        (SRUN, (6, 8, 3)),
        ({**SRUN, "PMI_RANK": "6", "PMI_SIZE": "8"}, (6, 8, 3)),
        ({**SRUN, "RANK": "6", "WORLD_SIZE": "8"}, (6, 8, 3)),
        ({**SRUN, "RANK": "49", "WORLD_SIZE": "64", "LOCAL_RANK": "1"}, (49, 64, 1)),
        ({**SRUN, "RANK": "49", "WORLD_SIZE": "64"}, (49, 64, 49)),
    ],
)
def test_the_innermost_launcher_gives_the_place(variables, place):
    assert launchers.place_in(variables) == place


@pytest.mark.parametrize(
    ("variables", "address"),
    [
        ({}, None),
        (STEP, "gpu008"),
        ({**JOB, "OMPI_COMM_WORLD_RANK": "0"}, "gpu007"),
        ({**STEP, "OMPI_COMM_WORLD_RANK": "5"}, "gpu007"),
        ({**JOB, "OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, "127.0.0.1"),
    ],
)
def test_all_ranks_agree_on_the_first_host(variables, address):
    assert launchers.master_address(variables, 8) == address
