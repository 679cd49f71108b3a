"""The files of Linux and the calls of NVML from which `record` samples the machine."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import AMPSCOPE, BUILD, ROOT, run
from support.hook import rows

# In a mount namespace of its own, the job's folder stands in for these parts of /sys.
WITH_MADE_UP_FILES = 'mount --bind class /sys/class && mount --bind cgroup /sys/fs/cgroup && exec "$@"'
JOB = """
import pathlib, time, ampscope
changes = {changes!r}
for step in range(4):
    with ampscope.step():
        time.sleep(0.8)
    for path, text in changes.items() if step == 2 else ():
        pathlib.Path(path).write_text(text)
"""


def test_the_calls_agree_with_nvmls_header():
    folders = [Path(entry, "nvidia/cu13/include") for entry in sys.path]
    folder = next((each for each in folders if (each / "nvml.h").exists()), None)
    if not folder:
        pytest.skip("nvidia-nvml-dev is not installed")
    check = Path(__file__).with_name("nvml_header.cpp")
    run("c++", "-std=c++20", "-fsyntax-only", "-w", "-I", ROOT, "-isystem", folder, check)
    declared = re.findall(r'"(nvml\w+)"', (ROOT / "cli/machine/nvml_api.hpp").read_text())
    assert declared == re.findall(r"SAME\(k\w+, (\w+)\)", check.read_text())


def test_the_rise_of_a_ports_errors_and_of_throttling_is_recorded(tmp_path):
    if os.geteuid() != 0 or run("unshare", "--mount", "true", expect=None).returncode:
        pytest.skip("a mount namespace needs root")
    up, down = (f"class/infiniband/mlx5_{number}/ports/1" for number in (0, 1))
    # The machine has one version of cgroups or the other.
    quota = (
        "cgroup/cpu/cpu.stat"
        if re.search("[:,]cpu[:,]", Path("/proc/self/cgroup").read_text())
        else "cgroup/cpu.stat"
    )
    files = {
        f"{up}/state": "4: ACTIVE\n",
        f"{down}/state": "1: DOWN\n",
        f"{up}/counters/symbol_error": "500\n",
    }
    files |= {f"{up}/counters/link_downed": "3\n", quota: "nr_periods 9\nthrottled_usec 1000\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    changes = {f"{up}/counters/symbol_error": "540\n", f"{up}/counters/link_downed": "4\n"}
    job = JOB.format(changes={**changes, quota: "nr_periods 9\nthrottled_usec 251000\n"})
    command = [AMPSCOPE, "record", "-o", "run.db", "--", sys.executable, "-c", job]
    hook = {"PYTHONPATH": str(BUILD / "lib/ampscope/python")}
    run("unshare", "--mount", "sh", "-c", WITH_MADE_UP_FILES, "sh", *command, cwd=tmp_path, env=hook)
    sums = "SELECT sum(port_errors), sum(links_downed), max(port), sum(cpu_throttled_ns), max(gpu)"
    assert rows(tmp_path / "run.db", f"{sums} FROM machine_sample_records") == [
        (40, 1, "mlx5_0:1", 250_000_000, None)
    ]
    assert rows(tmp_path / "run.db", "SELECT topic, name FROM nccl_fact_records") == [
        ("active_port", "mlx5_0:1")
    ]
    assert not list(tmp_path.glob("*.spool"))
