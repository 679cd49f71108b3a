"""How ranks start, meet and stop."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support import TORCH_PYTHON, TRAINER, run
from support.trainer import needs_trainer

pytestmark = [pytest.mark.alone, needs_trainer]

ENDLESS = ["--steps", "1000000000", "--log-every", "1000000", "--device", "cpu"]


@contextlib.contextmanager
def started(*flags, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([TRAINER, *flags], env={**os.environ, **(env or {})}, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_first_step(process):
    assert any(line.startswith("step 0") for line in process.stdout), process.stderr.read()


def ranks_of(launcher):
    """Process ids, in the order in which they were started."""
    return [
        int(pid) for pid in Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    ]


def listening_addresses(pids):
    """As /proc/net/tcp writes them."""
    links = {os.readlink(entry) for pid in pids for entry in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [
        line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
    ]
    return [row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links]


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    return False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def test_local_ranks_listen_on_loopback_and_stop_when_one_dies():
    with started("--nproc", "3", *ENDLESS) as launcher:
        wait_for_first_step(launcher)
        ranks = ranks_of(launcher)
        addresses = listening_addresses([launcher.pid, *ranks])
        assert len(addresses) >= 4  # The store, and Gloo on each rank.
        assert set(addresses) == {"0100007F"}

        os.kill(ranks[1], signal.SIGKILL)
        assert launcher.wait(60) == 128 + signal.SIGKILL
        assert "rank 1 died of signal 9" in launcher.stderr.read()
        assert not any(map(is_running, ranks))


def test_ranks_do_not_outlive_their_launcher():
    with started("--nproc", "2", *ENDLESS) as launcher:
        wait_for_first_step(launcher)
        ranks = ranks_of(launcher)
    deadline = time.monotonic() + 30
    while any(map(is_running, ranks)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert len(ranks) == 2
    assert not any(map(is_running, ranks))


def test_a_rank_of_slurm_stops_with_a_message_when_its_peer_dies():
    job = {"SLURM_NTASKS": "2", "SLURM_NNODES": "1", "MASTER_PORT": free_port()}
    flags = [*ENDLESS, "--allreduce", "horovod"]
    first, second = (started(*flags, env={**job, "SLURM_PROCID": rank}) for rank in "01")
    with first as survivor, second as peer:
        wait_for_first_step(survivor)
        peer.kill()
        assert survivor.wait(60) == 1
        assert "rank 0: a collective failed, because another rank died" in survivor.stderr.read()


def test_ranks_use_the_store_that_torchrun_serves():
    """torchrun's own store listens on every interface, so this serves the same kind on loopback."""
    serve = """
import os, socket, subprocess, sys
from torch.distributed import TCPStore
listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
options = {"is_master": True, "wait_for_workers": False, "master_listen_fd": listener.detach()}
store = TCPStore("127.0.0.1", port, **options)
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE="2")
os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True")
ranks = [subprocess.Popen(sys.argv[1:], env={**os.environ, "RANK": rank}) for rank in "01"]
sys.exit(any([rank.wait() for rank in ranks]))
"""
    assert (
        "on 2 ranks"
        in run(TORCH_PYTHON, "-c", serve, TRAINER, "--steps", 2, "--check", "--timeout", 60).stdout
    )


def test_a_missing_rank_is_explained():
    job = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    assert "the 2 ranks did not meet at 127.0.0.1" in run(TRAINER, "--timeout", 1, env=job, expect=1).stderr


def test_a_refusal_from_a_rank_keeps_its_exit_code():
    result = run(TRAINER, "--nproc", 2, "--allreduce", "apex", "--trigger-params", "tail", expect=2)
    assert "no parameter 'tail'; the model has embed.weight" in result.stderr
