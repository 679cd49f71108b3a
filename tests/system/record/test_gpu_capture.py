"""From injection to report, with a scripted GPU. scripted_gpu_job.cpp draws its timeline."""

import os
import shutil
import time
from pathlib import Path

import pytest
from support import AMPSCOPE, BUILD, TEST_PROGRAMS, TORCH_PYTHON, quality, report, run

pytestmark = pytest.mark.alone

JOB = TEST_PROGRAMS / "scripted_gpu_job"
MS = 1_000_000


def two_ranks(options="", job=JOB):
    return ["sh", "-c", f"{job} 0 {options} & {job} 1 {options} && wait $!"]


def near(value):
    # The script's times are on the capture library's clock, whose rate the reader corrects.
    return pytest.approx(value, rel=0.005)


def steps_with_a_split(result):
    return [step["step"] for step in result["steps"] if step["compute_ns"] is not None]


def check_known_figures(result, steps=6):
    keys = ("rank", "device", "kernels", "compute_ns", "comm_ns", "overlapped_ns", "exposed_comm_ns")
    assert [[lane[key] for key in keys] for lane in result["lanes"]] == [
        [0, 0, 7 * steps, *(near(ms * steps * MS) for ms in (11, 8, 4, 4))],
        [1, 0, 7 * steps, *(near(ms * steps * MS) for ms in (11, 7, 3, 4))],
    ]
    assert [
        (step["rank"], step["step"]) for step in sorted(result["steps"], key=lambda step: step["rank"])
    ] == [(rank, step) for rank in (0, 1) for step in range(steps)]
    for step in result["steps"]:
        parts = [step[key] for key in ("compute_ns", "exposed_comm_ns", "exposed_copy_ns")]
        assert parts == [near(11 * MS), near(4 * MS), near(1 * MS)]
        assert sum(parts) + step["idle_ns"] == step["duration_ns"]
        assert step["outcome"] == "applied"
    rows = {(row["op"], row["bytes"]): row for row in result["bandwidth"]}
    for key, algbw, busbw in [(("allreduce", 8_000_000), 4e9, 4e9), (("allgather", 6_000_000), 6e9, 3e9)]:
        row = rows[key]
        assert (row["ranks"], row["count"]) == (2, steps)
        assert (row["algbw_bytes_per_s"], row["busbw_bytes_per_s"]) == (near(algbw), near(busbw))


@pytest.mark.parametrize(
    "options",
    [
        "nccl=22703",
        "nccl=22809",
        "nccl=22902",
        "callback=1",
        "annotate=0",
        "fork=1 cupti=18",
        "cupti=130300",
        "cupti=130300 old-driver=1",
    ],
)
def test_three_witnesses_make_one_collective_with_the_scripts_figures(recording, options):
    recording.record(*two_ranks(options))
    check_known_figures(recording.report())
    assert recording.losses() == {}
    rows = recording.rows(
        "SELECT op, bytes, dtype, sequence, algorithm, protocol, group_name, duration_ns, wait_ns "
        "FROM collectives WHERE rank = 0 AND step = 2 ORDER BY op DESC, sequence"
    )
    plugin = ("NVLS", "SIMPLE", "0xfeedfacecafebeef")
    assert rows == [
        ("allreduce", 8_000_000, "fp16", 6, *plugin, near(3 * MS), pytest.approx(MS, rel=0.02)),
        ("allreduce", 1_000_000, "fp32", 7, *plugin, near(4 * MS), pytest.approx(0, abs=MS / 50)),
        ("allreduce", 3_000_000, "fp32", 8, *plugin, near(4 * MS), pytest.approx(0, abs=MS / 50)),
        ("allgather", 6_000_000, None, 2, *plugin, near(1 * MS), pytest.approx(0, abs=MS / 50)),
    ]


def test_beside_the_users_own_plugin_nccls_ranges_give_the_bandwidth(recording):
    # With no sequence numbers, collectives are matched by their ends.
    for rank in (0, 1):
        os.mkfifo(recording.folder / f"to-{rank}")
    recording.record(*two_ranks("annotate=0 meet=1"), env={"NCCL_PROFILER_PLUGIN": "theirs"})
    check_known_figures(recording.report())
    assert recording.rows("SELECT DISTINCT protocol, group_name FROM collectives") == [
        (None, "0xfeedfacecafebeef")
    ]


@pytest.mark.parametrize("version", [24, 130001, 130100])
def test_kernels_have_times_where_cupti_would_lose_them_on_our_clock(recording, version):
    recording.record(*two_ranks(f"cupti={version}"), env={"NULL_DEVICE_CUPTI_CLOCK_BUG": "1"})
    assert recording.losses() == {}
    check_known_figures(recording.report())


def test_correlation_ids_may_come_round_again(recording):
    recording.record(*two_ranks("wrap=1 steps=12"))
    check_known_figures(recording.report(), steps=12)
    assert recording.rows("SELECT step, count(*) FROM kernels GROUP BY 1") == [
        (step, 14) for step in range(12)
    ]


def test_a_launch_from_another_thread_joins_its_call(recording):
    recording.record(*two_ranks("blocking=0"))
    check_known_figures(recording.report())
    assert quality(recording.report())["collectives_launched_elsewhere"] == 2 * 6 * 3
    counts = recording.rows("SELECT count(*), count(protocol), count(bucket) FROM collectives")
    assert counts == [(48, 48, 12)]


def test_a_new_thread_for_each_launch_loses_no_record(recording):
    # Each buffer stays open until the flush of each second, by when there have been 300 threads.
    recording.record(*two_ranks("blocking=0 records=4096 steps=70"))
    assert recording.losses() == {}
    assert recording.value("SELECT count(*) FROM kernels WHERE launch_ns NOT NULL") == 2 * 7 * 70


def test_kernels_lead_to_the_range_and_step_that_launched_them(recording):
    recording.record(JOB, 1, "steps=3")
    reduction = "ncclDevKernel_AllReduce_Sum_f16_RING_LL()"
    assert recording.rows(
        "SELECT name, range_name, stream, graph, blocks FROM kernels WHERE step = 1 ORDER BY start_ns"
    ) == [
        ("forward", "forward", 7, None, 24),
        ("void backward<float>(float*)", "backward", 7, None, 24),
        (reduction, "ncclAllReduce", 9, None, 24),
        (reduction, "ncclGroupEnd", 9, None, 24),
        ("ncclDevKernel_AllGather_RING_LL", "ncclAllGather", 9, None, 24),
        ("clip", "optimizer", 7, 3, 24),
        ("sgd", "optimizer", 7, 3, 24),
    ]
    assert recording.rows("SELECT kind, bytes FROM copies ORDER BY start_ns LIMIT 3") == [
        ("host_to_device", 4096),
        ("peer_to_peer", 512),
        ("memset", 64),
    ]
    calls = recording.rows("SELECT DISTINCT text FROM api_call_records JOIN strings s ON s.id = name_id")
    assert {name for (name,) in calls} == {
        "cudaMemcpyAsync",
        "cudaLaunchKernel",
        "cuLaunchKernelEx",
        "cudaGraphLaunch",
        "cudaDeviceSynchronize",
    }
    assert recording.report()["lanes"][0]["device_name"] == "Null device"


@pytest.mark.parametrize(
    ("flags", "options"),
    [(["--steps", "2:4"], []), (["--capture-range", "cudaProfilerApi"], ["profile-from=2", "profile-to=4"])],
)
def test_a_capture_window(recording, flags, options):
    recording.record(JOB, 1, *options, flags=flags)
    assert recording.rows("SELECT step, count(*) FROM kernels GROUP BY step") == [(2, 7), (3, 7)]
    result = recording.report()
    assert (len(result["steps"]), steps_with_a_split(result)) == (6, [2, 3])
    assert recording.value("SELECT count(*) FROM collectives WHERE op = 'allgather' AND bytes = 6000000") == 2


def test_lost_and_unfinished_records_are_counted(recording):
    recording.record(*two_ranks("lose=11 unfinished=1"))
    assert recording.losses() == {"gpu_records_dropped": 22, "gpu_records_incomplete": 2}
    check_known_figures(recording.report())


def test_buffers_have_a_cap(recording):
    recording.record(JOB, 1, "steps=10", "withhold=1", "records=1")
    devices = 4
    made = devices + 10 * (7 + 3 + 8 + 4)
    assert recording.losses() == {"gpu_records_dropped": made - 128}
    assert set(steps_with_a_split(recording.report())) - {5} == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("options", "note"),
    [
        # Before CUDA 12.9 a buffer cannot be refused, so capture ends at the next flush.
        ("cupti=26 withhold=1 records=1 steps=100", "gpu_buffers_exhausted"),
        ("set-clock-ms=60000", "gpu_clock_stepped"),
        ("captured=1", "nccl_in_graphs"),
        ("callback=1 exit-at-launch=1", "nccl_events_unplaced"),
    ],
)
def test_what_the_capture_could_not_follow_is_noted(recording, options, note):
    recording.record(JOB, 1, *options.split())
    assert recording.losses()[note] == 1


def test_a_subscriber_conflict_is_said_once_and_the_rest_is_kept(recording):
    assert recording.record(*two_ranks("subscribed=1")).stderr.count("holds CUPTI") == 1
    assert recording.losses() == {"cupti_unavailable": 2}
    assert recording.value("SELECT count(*) FROM kernels") == 0
    assert recording.value("SELECT count(*) FROM steps WHERE outcome = 'applied'") == 12
    assert recording.value("SELECT count(*) FROM collectives WHERE protocol = 'SIMPLE'") == 2 * 6 * 4


def test_a_later_profiler_that_takes_the_buffers_is_noticed(recording):
    assert "--no-cupti" in recording.record(JOB, 1, "displaced-at=3").stderr
    assert recording.losses() == {"cupti_displaced": 1}
    assert set(steps_with_a_split(recording.report())) - {2} == {0, 1}


@pytest.mark.parametrize("version", [18, 130001, 130100, 130300])
def test_the_jobs_profiler_gets_all_its_kernels_and_the_later_steps_are_ours_again(recording, version):
    result = recording.record(JOB, 1, f"cupti={version}", "lend-from=2", "lend-to=4", "tell=1")
    assert result.stdout.startswith("kernels=14 ")
    assert recording.losses() == {"cupti_lent": 1}
    per_step = recording.rows("SELECT step, count(*) FROM kernels GROUP BY step")
    assert per_step == [(step, 7) for step in (0, 1, 4, 5)]
    compute = [step["compute_ns"] for step in recording.report()["steps"]]
    assert compute[2:4] == [None, None] and [compute[0], compute[5]] == [near(11 * MS)] * 2


def test_a_windows_edges_leave_the_jobs_profiler_alone(recording):
    result = recording.record(JOB, 1, "lend-from=1", "lend-to=5", "tell=1", flags=["--steps", "2:4"])
    assert result.stdout == "kernels=28 on=0\n"
    assert (recording.losses(), steps_with_a_split(recording.report())) == ({"cupti_lent": 1}, [])


def test_a_step_whose_kernel_was_running_as_the_profiler_started_has_no_split(recording):
    recording.record(JOB, 1, "steps=8", "unfinished-in=2", "lend-from=4", "lend-to=5")
    split = set(steps_with_a_split(recording.report()))
    assert split >= {0, 6, 7} and not split & {2, 3, 4}


def test_cupti_is_not_taken_back_from_a_profiler_that_finalises_it(recording):
    result = recording.record(JOB, 1, "lend-from=2", "lend-to=4", "tell=1", env={"TEARDOWN_CUPTI": "1"})
    assert result.stdout == "kernels=14 on=0\n" and "TEARDOWN_CUPTI" in result.stderr
    assert recording.losses() == {"cupti_lent": 1, "cupti_displaced": 1}


def test_a_tool_that_shares_cupti_traces_beside_us(recording):
    assert recording.record(JOB, 1, "cupti=130300", "share-from=2", "tell=1").stdout.startswith("kernels=28 ")
    assert (recording.losses(), recording.value("SELECT count(*) FROM kernels")) == ({}, 42)


def test_after_a_window_cupti_is_off_and_a_kill_loses_no_kernel(recording):
    assert recording.record(JOB, 1, "tell=1", flags=["--steps", "2:4"]).stdout == "kernels=0 on=0\n"
    job = recording.start(JOB, 1, "hang=1", "records=4096", flags=["--force", "--steps", "2:4"])
    deadline = time.monotonic() + 30
    while "gpu_records_unflushed" in quality(report(recording.spool)) and time.monotonic() < deadline:
        time.sleep(0.2)
    recording.kill(job)
    result = report(recording.spool)
    assert "gpu_records_unflushed" not in quality(result) and steps_with_a_split(result) == [2, 3]


@pytest.mark.parametrize("version", [17, 140000])
def test_a_cupti_of_another_cuda_is_left_alone(recording, version):
    assert "CUDA 12 or 13" in recording.record(JOB, 1, f"cupti={version}").stderr
    assert recording.losses() == {"cupti_unavailable": 1}


def test_another_tools_hold_on_nvtx_is_noted(recording):
    recording.record(JOB, 1, env={"NVTX_INJECTION64_PATH": "theirs.so"})
    assert recording.losses()["nvtx_unavailable"] == 1


def test_no_cupti(recording):
    recording.record(JOB, 1, flags=["--no-cupti"])
    assert (recording.value("SELECT count(*) FROM kernels"), recording.losses()) == (0, {})


def test_after_sigkill_no_step_has_a_split_that_lacks_kernels(recording):
    recording.kill(recording.start(JOB, 1, "hang=1"))
    result = report(recording.spool)
    assert quality(result)["gpu_records_unflushed"] == 1
    assert len(result["steps"]) == 6
    assert all(step["compute_ns"] in (None, near(11 * MS)) for step in result["steps"])


def test_the_whole_path_is_clean_under_thread_sanitizer(recording):
    tree = recording.folder / "tree"
    (tree / "bin").mkdir(parents=True)
    (tree / "lib").symlink_to(BUILD / "tests" / "tsan" / "lib")
    program = shutil.copy(AMPSCOPE, tree / "bin")
    # 70 steps outlast the periodic flush. ThreadSanitizer cannot cope with some kernels' address layouts.
    job = ["setarch", "-R", *two_ranks("steps=70 callback=1", job=f"{JOB}_tsan")]
    result = run(program, "record", "-o", recording.path, "--", *job, env={"TSAN_OPTIONS": "halt_on_error=1"})
    assert "ThreadSanitizer" not in result.stderr
    check_known_figures(recording.report(), steps=70)

    busy = ["setarch", "-R", TEST_PROGRAMS / "nvtx_job_tsan", "threads", 25_000]
    assert "ThreadSanitizer" not in run(program, "record", "-fo", recording.path, "--", *busy).stderr
    assert recording.counts() == {"work": 200_000}


def wheel_library(path):
    script = "import importlib.util as u; print(*u.find_spec('nvidia').submodule_search_locations)"
    found = Path(run(TORCH_PYTHON, "-c", script, expect=None).stdout.strip(), path)
    return found if found.is_file() else pytest.skip(f"needs nvidia/{path} beside PyTorch")


@pytest.mark.pytorch
def test_the_real_nccls_payloads_are_decoded(recording):
    # With no communicator NCCL emits its range, and then returns an error.
    script = f"""
import ctypes
nccl = ctypes.CDLL({str(wheel_library("nccl/lib/libnccl.so.2"))!r})
size, half, single = ctypes.c_size_t, 6, 7
nccl.ncclAllReduce(None, None, size(3_000_000_000), half, 0, None, None)
nccl.ncclGroupStart()
nccl.ncclBroadcast(None, None, size(10), single, 0, None, None)
nccl.ncclAllGather(None, None, size(10), single, None, None)
nccl.ncclGroupEnd()
"""
    recording.record(TORCH_PYTHON, "-c", script)
    calls = recording.rows("SELECT op, bytes, witness, end_ns FROM collective_call_records ORDER BY start_ns")
    assert [call[:3] for call in calls] == [
        ("allreduce", 6_000_000_000, "nccl_nvtx"),
        ("broadcast", 40, "nccl_nvtx"),
        ("allgather", None, "nccl_nvtx"),
    ]
    assert calls[1][3] == calls[2][3] == recording.value("SELECT max(end_ns) FROM range_records")


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without a driver")
@pytest.mark.pytorch
def test_without_a_driver_the_wheels_real_cupti_refuses_and_the_job_goes_on(recording):
    script = f"""
import ctypes, os
ctypes.CDLL({str(wheel_library("cu13/lib/libcudart.so.13"))!r})
assert ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection() == 1
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libcupti" in line}})
"""
    result = recording.record(TORCH_PYTHON, "-c", script)
    assert Path(result.stdout.strip()).samefile(wheel_library("cu13/lib/libcupti.so.13"))
    assert result.stderr.count("CUPTI cannot start") == 1
    assert recording.losses() == {"cupti_unavailable": 1}
