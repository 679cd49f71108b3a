"""CPU memory: the workers' growth, the cgroup's limit, and the kernel's killer."""

import re
import signal
from pathlib import Path

import pytest
from support import AMPSCOPE, TORCH_PYTHON, report, run
from support.hook import CACHE_BYTECODE, alarms

JOB = Path(__file__).with_name("jobs") / "on_host.py"
GIB = 1 << 30


def killed_in_a_cgroup(folder, how):
    """In a mount namespace of its own, a folder of plain files stands for the cgroup."""
    group = folder / "cgroup"
    group.mkdir()
    (group / "memory.max").write_text(f"{4 * GIB}\n")
    (group / "memory.stat").write_text(f"anon {3 * GIB}\nfile {GIB // 8}\nshmem {3 * GIB // 4}\n")
    (group / "memory.events").write_text("oom 9\noom_kill 7\n")
    prefix = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', group]
    if run(*prefix, "true", expect=None).returncode:
        pytest.skip("no mount namespace can be made here")
    command = [AMPSCOPE, "record", "-o", folder / "run.db", "--", TORCH_PYTHON, JOB, how, group]
    run(*prefix, *command, env=CACHE_BYTECODE, expect=-signal.SIGKILL)
    return report(folder / "run.db")


def test_a_kill_for_memory_is_named_with_the_limit_and_what_grew(tmp_path):
    result = killed_in_a_cgroup(tmp_path, "workers")
    assert (result["ending"]["state"], result["ending"]["cause"]) == ("failed", "host_memory")
    message = alarms(result)["rank_failed"]["message"]
    assert float(re.search(r"its workers had grown by (\S+) MiB", message)[1]) == pytest.approx(3, rel=0.1)
    assert "3.75 GiB of its limit of 4.00 GiB" in message
    assert "memory_growth" not in alarms(result)
    [rank] = result["memory"]["ranks"]
    assert (rank["workers"], rank["cgroup_limit_bytes"]) == (1, 4 * GIB)


def test_workers_that_copy_pages_are_named_and_an_uncounted_kill_is_not_blamed_on_memory(tmp_path):
    result = killed_in_a_cgroup(tmp_path, "copies")
    assert result["ending"]["cause"] == "signal"
    advice = alarms(result)["rank_failed"]["advice"]
    assert "Forked workers copy" in advice and "did not strike" in advice
