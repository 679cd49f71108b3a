"""What `record` samples of the machine: real neighbours on a core, and the null device's NVML."""

import os

import pytest
from support import nccl
from support.hosts import HostJobs, Plan
from support.null_device import on_null_device

NEIGHBOUR, SLEEP = (Plan("paced", fault, (1,), hosts=0, ranks=2) for fault in ("neighbour", "sleep"))
HOT, XID = (Plan("on_gpu", fault, (1,), hosts=0, ranks=2) for fault in ("hot", "xid"))
BUSY, IDLE = (Plan("on_gpu", f"{how}_stranger", (1,), hosts=0, ranks=2) for how in ("busy", "idle"))
QUIET, BEFORE, AFTER = (Plan("real_nccl", fault, hosts=0, ranks=1) for fault in ("none", "before", "after"))
SLOW_KERNELS = {
    "NULL_DEVICE_ARITHMETIC": "",
    "NULL_DEVICE_MEMORY_MIB": "1024",
    "NULL_DEVICE_KERNEL_US": "10000",
}


def finding_of(jobs, plan, name):
    findings = jobs.report(plan)["findings"]
    found = [each for each in findings if each["id"] == name]
    assert len(found) == 1, findings
    return found[0]


@pytest.fixture(scope="module")
def on_cores(tmp_path_factory):
    if len(os.sched_getaffinity(0)) < 2 or not os.path.exists("/proc/self/schedstat"):
        pytest.skip("it needs two cores, and a kernel that counts the waits for them")
    return HostJobs(tmp_path_factory.mktemp("cores"), [NEIGHBOUR, SLEEP])


@pytest.fixture(scope="module")
def on_gpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    (folder / "rest.log").write_text(nccl.host_log("short", "NET/Socket/0"))
    return HostJobs(folder, [QUIET, BEFORE, AFTER, HOT, XID], 5, on_null_device(folder), SLOW_KERNELS)


@pytest.fixture(scope="module")
def with_strangers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strangers")
    return HostJobs(folder, [BUSY, IDLE], 2, on_null_device(folder), SLOW_KERNELS)


@pytest.mark.alone
def test_a_process_that_competes_for_a_ranks_core_is_the_cause(on_cores):
    late = finding_of(on_cores, NEIGHBOUR, "straggler")
    assert (late["rank"], late["cause"], late["hosts"]) == (1, "cpu_contention", [os.uname().nodename])
    assert "busy_neighbour" in late["message"]


@pytest.mark.alone
def test_a_rank_that_sleeps_is_not_put_down_to_its_host(on_cores):
    late = finding_of(on_cores, SLEEP, "straggler")
    assert (late["rank"], late["cause"], late["hosts"]) == (1, None, [])


def test_a_hot_gpu_is_why_its_rank_is_late(on_gpus):
    late = finding_of(on_gpus, HOT, "straggler")
    assert (late["rank"], late["cause"]) == (1, "gpu_throttled")
    assert "GPU 1 runs at 660 MHz, compared with 1980 MHz" in late["message"]
    machines = on_gpus.report(HOT)["machines"]
    assert [(each["gpu"], each["gpu_hot_share"], each["pcie_width"]) for each in machines] == [
        (0, 0, 16),
        (1, 1, 16),
    ]


@pytest.mark.parametrize(("plan", "cause", "share"), [(BUSY, "gpu_shared", 1), (IDLE, "device", 0)])
def test_another_process_on_the_gpu_is_the_cause_only_if_it_computes(with_strangers, plan, cause, share):
    late = finding_of(with_strangers, plan, "straggler")
    assert (late["rank"], late["cause"]) == (1, cause)
    assert [each["gpu_shared_share"] for each in with_strangers.report(plan)["machines"]] == [0, share]


def test_an_xid_is_why_a_cuda_error_ended_the_job(on_gpus):
    failed = finding_of(on_gpus, XID, "rank_failed")
    assert (failed["rank"], failed["cause"]) == (1, "gpu_hardware")
    assert "GPU 3" in failed["message"] and "Xid 79" in failed["message"]
    assert on_gpus.report(XID)["ending"]["cause"] == "gpu_hardware"


def test_nccls_log_reaches_the_report_and_not_the_jobs_output(on_gpus):
    assert (on_gpus.folder / f"{QUIET.label}.out").read_text() == ""
    assert "NCCL INFO Bootstrap: Using lo" in (on_gpus.folder / f"{QUIET.label}.logged").read_text()
    result = on_gpus.report(QUIET)
    assert finding_of(on_gpus, QUIET, "network_setup")["hosts"] == [os.uname().nodename]
    assert "lo" in result["nccl_hosts"][0]["interfaces"].split(", ")
    assert not result["environment"].keys() & {"NCCL_DEBUG", "NCCL_DEBUG_FILE"}


@pytest.mark.parametrize("plan", [BEFORE, AFTER], ids=lambda plan: plan.fault)
def test_a_job_that_asks_for_nccls_log_gets_it(on_gpus, plan):
    assert "NCCL INFO Bootstrap: Using lo" in (on_gpus.folder / f"{plan.label}.out").read_text()


def test_a_child_process_has_only_the_log_that_the_job_asks_for(on_gpus):
    assert (on_gpus.folder / "children.out").read_text().splitlines() == ["{}", "{'NCCL_DEBUG': 'INFO'}"]
