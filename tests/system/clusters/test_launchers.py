"""The manual's commands for torchrun and Open MPI, word for word, across two nodes."""

import shutil

import pytest
from support import quality, report
from support.cluster_recipes import check_run, recipe, write_job
from support.nodes import NAMES, two_nodes

pytestmark = [pytest.mark.alone, pytest.mark.pytorch]


def test_torchrun(tmp_path):
    write_job(tmp_path)
    with two_nodes(tmp_path, NODES=2, GPUS_PER_NODE=2, MASTER_ADDR="node0") as nodes:
        nodes.run(NAMES, recipe("torchrun"), tmp_path)
    check_run(tmp_path, ["run-node0.db", "run-node1.db"])
    assert quality(report(tmp_path / "run-node0.db"))["ranks_missing"] == 2


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Debian's openmpi-bin")
def test_open_mpi(tmp_path):
    write_job(tmp_path)
    (tmp_path / "hosts").write_text("".join(f"{name} slots=2\n" for name in NAMES))
    settings = {
        "OMPI_MCA_plm_rsh_agent": tmp_path / "log-in",
        # Making the nodes takes root, and all ranks share this machine's cores.
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "OMPI_MCA_hwloc_base_binding_policy": "none",
    }
    with two_nodes(tmp_path, MASTER_ADDR="node0", **settings) as nodes:
        nodes.run(NAMES[:1], recipe("Open MPI"), tmp_path)
    check_run(tmp_path, [f"run-{rank}.db" for rank in range(4)])
