"""CPU memory: the workers' growth, the cgroup's limit, and the kernel's killer."""

import signal
from pathlib import Path

import pytest
from support import AMPSCOPE, TORCH_PYTHON, report, run
from support.hook import CACHE_BYTECODE, alarms

JOB = Path(__file__).with_name("jobs") / "on_host.py"
GIB = 1 << 30


def recorded(folder, *arguments, prefix=(), expect=0):
    command = [AMPSCOPE, "record", "-o", folder / "run.db", "--", TORCH_PYTHON, JOB, *arguments]
    run(*prefix, *command, env=CACHE_BYTECODE, expect=expect)
    return report(folder / "run.db")


def killed_in_a_cgroup(folder, where):
    """In a mount namespace of its own, a folder of plain files stands for the cgroup."""
    group = folder / "cgroup"
    group.mkdir()
    (group / "memory.max").write_text(f"{4 * GIB}\n")
    (group / "memory.stat").write_text(f"anon {3 * GIB}\nfile {GIB // 8}\nshmem {3 * GIB // 4}\n")
    (group / "memory.events").write_text("oom 9\noom_kill 7\n")
    prefix = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', group]
    if run(*prefix, "true", expect=None).returncode:
        pytest.skip("no mount namespace can be made here")
    return recorded(folder, where, group, prefix=prefix, expect=-signal.SIGKILL)


def test_workers_that_copy_the_pages_of_their_parent_are_named(tmp_path):
    growth = alarms(recorded(tmp_path, "copies"))["memory_growth"]
    assert "the workers of rank 0" in growth["message"] and "Forked workers copy" in growth["advice"]


def test_a_kill_for_memory_is_named_with_the_limit_and_what_grew(tmp_path):
    result = killed_in_a_cgroup(tmp_path, "workers")
    assert (result["ending"]["state"], result["ending"]["cause"]) == ("failed", "host_memory")
    message = alarms(result)["rank_failed"]["message"]
    assert "its workers had grown by 3" in message and "3.75 GiB of its limit of 4.00 GiB" in message
    assert "memory_growth" not in alarms(result)
    [rank] = result["memory"]["ranks"]
    assert (rank["workers"], rank["cgroup_limit_bytes"]) == (1, 4 * GIB)


def test_a_kill_that_the_kernel_did_not_count_is_not_blamed_on_memory(tmp_path):
    result = killed_in_a_cgroup(tmp_path, "nowhere")
    assert result["ending"]["cause"] == "signal" and "memory_growth" not in alarms(result)
    assert "did not strike" in alarms(result)["rank_failed"]["advice"]
