"""The manual's batch scripts, under Slurm's own daemons on two nodes. Only `make test-slurm` runs these."""

import os
import shlex
import tempfile
from pathlib import Path

import pytest
from support import ampscope, report, run
from support.cluster_recipes import RANKS, check_run, recipe, write_job
from support.failures import wait_until
from support.nodes import NAMES, two_nodes

UNPACKED = os.environ.get("AMPSCOPE_SLURM")
pytestmark = [
    pytest.mark.alone,
    pytest.mark.pytorch,
    pytest.mark.skipif(not UNPACKED, reason="make test-slurm runs it"),
]

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node0
NodeName=node[0-1] CPUs=2
PartitionName=all Nodes=ALL Default=YES
SlurmdParameters=config_overrides
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
PluginDir={plugins}
PlugStackConfig={folder}/no-plugins.conf
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
"""


@pytest.fixture(scope="module")
def slurm():
    """Gives a function that runs a command of Slurm's on the first node."""
    usr = Path(UNPACKED, "usr")
    (plugins,) = usr.glob("lib/*/slurm-wlm")
    # MUNGE wants a socket in a folder that all may enter, which pytest's are not.
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, plugins=plugins))
        # Nothing here uses cgroups, but slurmd stops if it has to find out which kind the node has.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        settings = {"SLURM_CONF": folder / "slurm.conf", "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}"}
        with two_nodes(folder, [usr / "bin", usr / "sbin"], GPUS_PER_NODE=2, **settings) as nodes:

            def command(*words, **options):
                return run(nodes.log_in, "node0", shlex.join(map(str, words)), **options).stdout

            command("mungekey", "--keyfile", folder / "munge.key")
            files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
            munged = f"exec munged --foreground --socket={folder}/munge.socket {shlex.join(files)}"
            nodes.start("node0", munged, folder, folder / "munged.log")
            wait_until((folder / "munge.socket").exists, 30)
            nodes.start("node0", "exec slurmctld -D", folder, folder / "slurmctld.log")
            for name in NAMES:
                (folder / name).mkdir()
                nodes.start(name, f"exec slurmd -D -d {usr}/sbin/slurmstepd", folder, folder / f"{name}.log")
            try:
                wait_until(lambda: command("sinfo", "-h", "--format=%D %t", expect=None) == "2 idle\n", 30)
                yield command
            finally:
                # pytest shows them if something fails.
                for log in sorted(folder.glob("*.log")):
                    print(f"{log.name}:\n{log.read_text()[-2000:]}")


def submit(slurm, heading, folder, *options):
    """Gives the job's id."""
    (folder / "job.sh").write_text(recipe(heading))
    return slurm("sbatch", "--parsable", *options, "job.sh", cwd=folder, timeout=300).strip()


def test_with_torchrun(slurm, tmp_path):
    write_job(tmp_path)
    job = submit(slurm, "Slurm with torchrun", tmp_path, "--wait")
    check_run(tmp_path, [f"run-{job}-{name}.db" for name in NAMES])


def test_with_a_task_for_each_gpu(slurm, tmp_path):
    write_job(tmp_path)
    job = submit(slurm, "Slurm with a task for each GPU", tmp_path, "--wait")
    check_run(tmp_path, [f"run-{job}-{rank}.db" for rank in range(RANKS)])


def test_a_job_is_read_while_it_runs_and_leaves_its_databases_when_it_is_cancelled(slurm, tmp_path):
    def ranks_past_five_steps(pattern):
        inputs = list(tmp_path.glob(pattern))
        if not inputs or ampscope("report", *inputs, expect=None).returncode != 0:
            return 0
        return sum(step["step"] == 5 for step in report(*inputs)["steps"])

    write_job(tmp_path, steps=3000)
    job = submit(slurm, "Slurm with torchrun", tmp_path)
    wait_until(lambda: ranks_past_five_steps("run-*.db.spool") == RANKS)
    assert ampscope("watch", "--once", *tmp_path.glob("run-*.db.spool")).stdout
    slurm("scancel", job)
    wait_until(lambda: not slurm("squeue", "--noheader"))
    assert sorted(path.name for path in tmp_path.glob("run-*")) == [f"run-{job}-{name}.db" for name in NAMES]
    assert ranks_past_five_steps("run-*.db") == RANKS
