"""A job under torchrun that is ended from outside, and started again by the same command."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import AMPSCOPE, TORCH_PYTHON, report, run
from support.failures import finding

# The first time, it waits after five steps to be ended. After that it trains three.
SCRIPT = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
is_first = not os.path.exists("ended")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(9 if is_first else 3):
    loss = model(torch.randn(2, 4)).sum()
    if step == 5:
        os.write(1, b"ready\\n")
        time.sleep(600)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
"""


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [each for child in children for each in (child, *descendants(child))]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_both_attempts_are_reported(tmp_path, number):
    (tmp_path / "train.py").write_text(SCRIPT)
    torchrun = [TORCH_PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    command = [
        AMPSCOPE,
        "record",
        "--",
        *torchrun,
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "train.py",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as first:
        assert [first.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
        # As Slurm does, this sends SIGTERM to its task, and SIGKILL to everything.
        for pid in [first.pid, *(descendants(first.pid) if number == signal.SIGKILL else [])]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
    (tmp_path / "ended").touch()
    run(*command, cwd=tmp_path, timeout=300)

    result = report(tmp_path / "run.db")
    assert [each["steps"] for each in result["attempts"]] == [5]
    assert sorted((each["rank"], each["step"]) for each in result["steps"]) == [
        (rank, step) for rank in range(2) for step in range(3)
    ]
    assert finding(result, "restart") and not finding(result, "rank_failed")
