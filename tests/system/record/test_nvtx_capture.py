"""The capture library inside real processes, well and badly behaved."""

import os
import re
import resource
import signal
import subprocess
import sys
import time

import pytest
from support import AMPSCOPE, BUILD, TEST_PROGRAMS, find_nsys, report, run

pytestmark = pytest.mark.alone

JOB = TEST_PROGRAMS / "nvtx_job"
LIBRARY = BUILD / "lib" / "libampscope_capture.so"


def test_the_library_needs_only_glibc_and_exports_only_its_entry_points():
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", LIBRARY).stdout)
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "librt", "ld"}
    assert set(run("nm", "-D", "--defined-only", "-j", LIBRARY).stdout.split()) == {
        "InitializeInjection",
        "InitializeInjectionNvtx2",
        "InitializeInjectionNvtxExtension",
        *(f"ncclProfiler_v{version}" for version in (4, 5, 6)),
    }


def test_every_kind_of_nvtx_call(recording):
    recording.record(JOB, "every-call")
    assert recording.rows("SELECT domain, name, value, open FROM ranges ORDER BY start_ns") == [
        (None, "outer", None, 0),
        (None, "wide \u00e9\u4e16\U0001f600", None, 0),
        ("mine", "registered", -7, 0),
        (None, "ends on another thread", None, 0),
    ]
    ends = dict(recording.rows("SELECT name, start_ns + duration_ns FROM ranges"))
    assert ends["outer"] < ends["registered"]
    assert recording.rows("SELECT domain, name, value FROM marks ORDER BY time_ns") == [
        (None, "plain mark", None),
        (None, None, None),
        ("mine", "float mark", 1.5),
        ("mine", "schema mark", -12),
        (None, "x" * 65536, None),
    ]
    assert ("main loop",) in recording.rows("SELECT name FROM thread_records")
    assert recording.losses() == {"text_truncated": 1}
    assert recording.rows("SELECT format, state, command FROM processes") == [
        ("recording", "finished", f"{JOB} every-call")
    ]


def test_times_agree_with_the_wall_clock(recording):
    clock = [int(word) for word in recording.record(JOB, "timed", 300).stdout.split()]
    [(start, end)] = recording.rows("SELECT start_ns, start_ns + duration_ns FROM ranges")
    slack = 5000
    assert clock[0] - slack <= start <= clock[1] + slack
    assert clock[2] - slack <= end <= clock[3] + slack


def test_threads_lose_nothing(recording):
    recording.record(JOB, "threads", 20_000)
    assert recording.rows("SELECT count(*) FROM ranges GROUP BY thread") == [(20_000,)] * 8


def test_a_forked_child_records_apart_from_its_parent(recording):
    recording.record(JOB, "forks", 20)
    assert recording.rows("SELECT count(*) FROM ranges WHERE name = 'child' GROUP BY pid") == [(100,)] * 20
    assert recording.rows("SELECT open FROM ranges WHERE name LIKE 'parent%'") == [(0,), (0,)]
    assert recording.value("SELECT count(*) FROM marks WHERE domain = 'inherited'") == 20
    assert recording.losses() == {}


def test_a_job_may_close_every_descriptor(recording):
    assert recording.record(JOB, "closes-files", 100_000).stdout == ""
    assert recording.counts() == {"before": 100_000, "after": 100_000}
    assert (recording.folder / "own-file").read_bytes()[:100] == b"mine"


def test_ranges_that_are_never_popped_are_bounded(recording):
    recording.record(JOB, "never-pops", 12_000)
    assert recording.value("SELECT sum(open) FROM ranges") == 10_000
    assert recording.losses() == {"nesting_too_deep": 1}


def test_sigkill_loses_no_range_and_shows_the_open_ones(recording):
    process = recording.start(JOB, "hang", 300, flags=["--detail", "all"])
    deadline = time.monotonic() + 30
    while True:
        live = report(recording.spool)
        if max(each["open_ns"] for each in live["open_ranges"]) > 3e8:
            break
        assert time.monotonic() < deadline
    assert [each["state"] for each in live["ranks"]] == ["running"]

    recording.kill(process)
    assert not recording.path.is_file()
    left = report(recording.spool)
    assert [each["state"] for each in left["ranks"]] == ["abandoned"]
    assert {each["name"] for each in left["open_ranges"]} == {"step 300", "stuck"}
    assert min(each["open_ns"] for each in left["open_ranges"]) > 3e8
    assert sum(step["outcome"] == "applied" for step in left["steps"]) == 300
    recording.import_spool()
    assert recording.counts() == {"detail": 30_000, "step": 301, "stuck": 1}


def test_a_full_disk_stops_the_recording_and_not_the_job(recording):
    if run("unshare", "-rm", "true", expect=None).returncode != 0:
        pytest.skip("a small disk needs a mount namespace")
    (recording.folder / "small").mkdir()
    script = 'mount -t tmpfs -o size=300k none small && exec "$@"'
    record = [AMPSCOPE, "record", "-o", "run.db", "--spool-dir", "small", "--", JOB, "pauses", 50_000]
    result = run("unshare", "-rm", "sh", "-c", script, "sh", *record, cwd=recording.folder, input="")
    assert "done, errno 0" in result.stdout
    assert result.stderr.count("No space left on device") == 1
    assert 1000 < recording.counts()["before"] < 50_000
    assert recording.losses() == {"recording_stopped": 1}


def test_a_file_size_limit_does_not_kill_the_job(recording):
    result = recording.record("sh", "-c", f"ulimit -f 200; exec {JOB} pauses 50000", input="")
    assert "done, errno 0" in result.stdout
    assert recording.losses() == {"recording_stopped": 1}


def test_a_spool_cut_short_under_the_job_raises_no_sigbus(recording):
    process = recording.start(JOB, "pauses", 1000)
    [events] = recording.spool.glob("*.events")
    os.truncate(events, 0)
    output, errors = process.communicate("")
    assert (process.returncode, output) == (0, "done, errno 0\n")
    assert errors.count("has stopped") == 1
    assert "spool_damaged" in recording.losses()


@pytest.mark.parametrize(("has_handler", "exit_code"), [(0, -signal.SIGBUS), (1, 42)])
def test_the_jobs_own_sigbus_still_reaches_it(recording, has_handler, exit_code):
    def no_core():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    recording.record(JOB, "bus-error", has_handler, expect=exit_code, preexec_fn=no_core)
    assert recording.counts() == {"before": 1}


def test_a_window_of_steps_limits_the_detail(recording):
    recording.record(JOB, "steps", 10, flags=["--steps", "3:5"])
    assert recording.counts() == {"detail": 200, "step": 10}
    assert recording.losses() == {}


def test_a_window_that_never_opens_is_reported(recording):
    assert "never reached" in recording.record(JOB, "steps", 2, flags=["--steps", "3:5"]).stderr
    assert recording.losses() == {"capture_window_missed": 1}


def test_without_a_spool_the_library_does_nothing(tmp_path):
    for spool in ({}, {"AMPSCOPE_SPOOL": str(tmp_path / "gone")}):
        result = run(JOB, "threads", 10, env={"NVTX_INJECTION64_PATH": str(LIBRARY), **spool}, cwd=tmp_path)
        assert result.stderr.count("has stopped") == len(spool)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not find_nsys(), reason="needs nsys")
def test_under_nsys_the_ranges_still_go_to_nsys(recording):
    nsys = [find_nsys(), "profile", "-t", "nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite"]
    record = [AMPSCOPE, "record", "-o", "run.db", "--", JOB, "steps", 3]
    result = run(*nsys, "-o", "outer", *record, cwd=recording.folder, stdin=subprocess.DEVNULL)
    assert "NVTX_INJECTION64_PATH is already" in result.stdout + result.stderr
    recording.path = recording.folder / "outer.sqlite"
    assert recording.value("SELECT count(*) FROM NVTX_EVENTS WHERE text = 'detail'") == 300


@pytest.mark.parametrize(
    ("calls", "note"),
    [
        ("span = start('twice'); end(span); end(span)", "unpaired_range_ends"),
        ("for _ in range(2**20 + 1): start('open')", "too_many_open_ranges"),
    ],
)
def test_ranges_that_cannot_be_paired_are_counted(recording, calls, note):
    script = f"""
from ampscope.core.native import end, start
{calls}
"""
    environment = {"PYTHONPATH": str(BUILD / "lib" / "ampscope" / "python")}
    recording.record(sys.executable, "-c", script, env=environment)
    assert recording.losses()[note] == 1
