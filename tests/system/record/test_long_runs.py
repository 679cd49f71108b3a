"""Windows of detail, and a spool that is reduced while its job runs. scripted_gpu_job.cpp draws the steps."""

import concurrent.futures
import contextlib
import json
import os
import random
import signal
import sqlite3
import time

import pytest
from support import AMPSCOPE, TEST_PROGRAMS, ampscope, quality, report, run
from support.failures import wait_until
from support.recording import Recording

pytestmark = pytest.mark.alone

JOB = TEST_PROGRAMS / "scripted_gpu_job"
STEPS, PLANTED = 1000, 900
FAULTS = {
    "none": ("", ""),
    "late": ("", f"late-from={PLANTED}"),
    "slow": (f"slow-from={PLANTED}",) * 2,
    "nan": (f"nan-from={PLANTED}",) * 2,
    "hang": ("", f"hang-from={PLANTED}"),
}


def record_two_ranks(folder, fault, detail):
    """Returns the recording. A job that hangs is ended as a scheduler would."""
    folder.mkdir()
    for rank in (0, 1):
        os.mkfifo(folder / f"to-{rank}")
    recording = Recording(folder)
    first, second = (f"{JOB} {rank} meet=1 steps={STEPS} records=64 {FAULTS[fault][rank]}" for rank in (0, 1))
    process = recording.start(
        "sh", "-c", f"{second} & {first} print-steps=1; wait", flags=["--detail", detail]
    )
    if fault == "hang":
        assert any(line == f"{PLANTED - 1}\n" for line in process.stdout)
        time.sleep(6)
        os.killpg(process.pid, signal.SIGTERM)
    process.communicate(timeout=120)
    return recording


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """The jobs mostly sleep, so they run side by side."""
    folder = tmp_path_factory.mktemp("long")
    with concurrent.futures.ThreadPoolExecutor(2 * len(FAULTS)) as pool:
        made = {
            (fault, detail): pool.submit(record_two_ranks, folder / f"{fault}-{detail}", fault, detail)
            for fault in FAULTS
            for detail in ("auto", "all")
        }
    return {key: each.result() for key, each in made.items()}


def steps_with_detail(result, rank):
    return {step["step"] for step in result["steps"] if step["rank"] == rank and step["has_detail"]}


def test_the_totals_equal_those_of_all_detail(recordings):
    some, whole = (recordings["none", detail].report() for detail in ("auto", "all"))
    assert some["collective_totals"] == whole["collective_totals"]
    assert whole["collective_totals"][0] == {
        "rank": 0,
        "purpose": "gradients",
        "count": STEPS,
        "bytes": STEPS * 8_000_000,
    }
    for key in ("step", "outcome", "loss", "loss_scale"):
        assert [step[key] for step in some["steps"]] == [step[key] for step in whole["steps"]]
    assert some["per_step"]["compute_ns"]["p50"] == pytest.approx(
        whole["per_step"]["compute_ns"]["p50"], rel=0.01
    )
    assert {step["clock"] for step in some["steps"]} == {"own"}
    assert quality(some).keys() == quality(whole).keys()


def test_detail_comes_in_windows_and_the_report_says_so(recordings):
    recording = recordings["none", "auto"]
    result = recording.report()
    due = {*range(200), *range(445, 455)}
    assert due <= steps_with_detail(result, 0) and len(steps_with_detail(result, 0)) < 400
    with_kernels = {step for (step,) in recording.rows("SELECT step FROM kernels WHERE rank = 0")}
    assert with_kernels == steps_with_detail(result, 0)
    [forward] = (each for each in result["top_kernels"] if each["name"] == "forward")
    assert forward["count"] == len(steps_with_detail(result, 0)) + len(steps_with_detail(result, 1))
    text = " ".join(ampscope("report", recording.path).stdout.split())
    assert "steps with detail" in text and "0:200" in text
    assert len(steps_with_detail(recordings["none", "all"].report(), 0)) == STEPS


def verdict(result, kind):
    [found] = (each for each in result["findings"] if each["id"] == kind and each["step"] >= PLANTED - 5)
    return (
        found["severity"],
        found["ranks"],
        found["cause"],
        found["phase"],
        pytest.approx(found["step"], abs=5),
    )


@pytest.mark.parametrize(
    ("fault", "kind", "ranks", "cause"),
    [
        ("late", "slowdown", [1], "data"),
        ("slow", "slowdown", [0, 1], "device"),
        ("hang", "hang", [1], "never_called"),
    ],
)
def test_a_fault_late_in_the_run_gets_the_verdict_of_all_detail(recordings, fault, kind, ranks, cause):
    some, whole = (recordings[fault, detail].report() for detail in ("auto", "all"))
    assert verdict(some, kind)[:4] == verdict(whole, kind)[:4]
    assert verdict(some, kind)[1:] == (ranks, cause, verdict(whole, kind)[3], PLANTED)
    if kind == "slowdown":
        after = [{step for step in steps_with_detail(some, rank) if step > PLANTED} for rank in (0, 1)]
        assert len(after[0] & after[1]) >= 10


def test_a_nan_late_in_the_run_gets_the_verdict_of_all_detail(recordings):
    def critical(detail):
        findings = recordings["nan", detail].report()["findings"]
        return [(each["id"], each["step"]) for each in findings if each["severity"] == "critical"]

    assert critical("auto") == critical("all") and PLANTED in dict(critical("auto")).values()


def test_the_tables_written_as_the_job_ran_are_those_of_one_reading(recordings, tmp_path):
    grown = recordings["none", "all"]
    assert grown.value("SELECT count(*) FROM parts") > 8
    whole = Recording(tmp_path)
    ampscope("import", grown.path, "-o", whole.path)
    for query in (
        "SELECT * FROM steps ORDER BY rank, step",
        "SELECT rank, step, op, bytes, start_ns, transfer_ns FROM collectives ORDER BY 1, 2, 3, 4",
        "SELECT count(DISTINCT match_id) FROM collectives",
    ):
        assert grown.rows(query) == whole.rows(query)


@pytest.mark.parametrize("wanted", [("--last", 30), ("--steps", "960:990")])
def test_a_few_steps_are_read_without_the_rest(recordings, tmp_path, wanted):
    source, copy = recordings["none", "all"].path, tmp_path / "copy.db"
    ampscope("import", source, "-o", tmp_path / "one_part.db")
    expected, found = report(tmp_path / "one_part.db", *wanted), report(source, *wanted)
    assert (found["steps"], quality(found)) == (expected["steps"], quality(expected))

    copy.write_bytes(source.read_bytes())
    with contextlib.closing(sqlite3.connect(copy)) as database, database:
        database.execute("UPDATE kernel_records SET blocks = 1 WHERE id >> 32 = 4")
    assert "database_damaged" in quality(report(copy))
    assert "database_damaged" not in quality(report(copy, *wanted))


def test_sigkill_at_any_moment_loses_no_closed_step(tmp_path):
    def killed_after(seconds):
        folder = tmp_path / str(seconds)
        folder.mkdir()
        recording = Recording(folder)
        process = recording.start(
            JOB, 1, "steps=100000", "print-steps=1", flags=["--detail", "all", "--max-size", "24MiB"]
        )
        time.sleep(seconds)
        os.killpg(process.pid, signal.SIGKILL)
        closed = int(process.stdout.read().split()[-1]) + 1
        process.communicate()
        was_packed = any(recording.spool.glob("*.packed"))
        recording.import_spool()
        result = recording.report()
        assert [step["step"] for step in result["steps"]][:closed] == list(range(closed))
        assert [step["outcome"] for step in result["steps"]][:closed] == ["applied"] * closed
        assert "spool_damaged" not in quality(result)
        return was_packed

    moments = random.Random(26)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert any(list(pool.map(killed_after, [moments.uniform(0.1, 8) for _ in range(8)])))


def bytes_in(folder):
    sizes = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            sizes.append(path.lstat().st_size)
    return sum(sizes)


def test_max_size_bounds_the_spool_and_the_database_and_spares_the_first_window_and_a_fault(recording):
    limit, steps = 16 << 20, 1200
    # The fault is among the oldest detail, which is thinned most, and before a window can close for room.
    options = [f"steps={steps}", "print-steps=1", "nan-from=70", "nan-until=71", "more-kernels=100"]
    process = recording.start(
        JOB, 1, *options, flags=["--detail", "all", "--max-size", limit, "--keep-spool"]
    )
    most = 0
    while process.poll() is None:
        most = max(most, bytes_in(recording.folder))
        time.sleep(0.05)
    assert max(most, bytes_in(recording.folder)) <= limit
    assert process.communicate()[1].count("thinned out") == 1

    for source in (recording.path, recording.spool):
        result = report(source)
        assert [step["step"] for step in result["steps"]] == list(range(steps))
        assert quality(result)["detail_dropped"] > 0 and not {"spool_damaged", "database_damaged"} & {
            *quality(result)
        }
        splits = [step["compute_ns"] for step in result["steps"] if step["compute_ns"] is not None]
        assert 100 < len(splits) < steps * 0.8 and splits == [pytest.approx(11e6, rel=0.01)] * len(splits)
        assert not result["open_ranges"]
    assert {0, 70} <= steps_with_detail(recording.report(), 1)


def test_summaries_that_pass_max_size_alone_lose_their_oldest_steps(recording):
    steps = 40_000
    result = recording.record(TEST_PROGRAMS / "long_job", steps, 2, flags=["--max-size", "4MiB"])
    assert result.stderr.count("oldest steps are removed") == 1
    assert recording.path.stat().st_size <= 4 << 20
    found = recording.report()
    assert quality(found)["summaries_dropped"] > 0
    assert (found["steps"][0]["step"], found["steps"][-1]["step"]) == (0, steps - 1)


def test_a_process_without_steps_has_detail_only_while_the_ranks_do(recording):
    at_two_steps = f"case $step in 20|240) {TEST_PROGRAMS / 'nvtx_job'} pauses 5 </dev/null;; esac"
    script = f"{JOB} 1 steps=330 print-steps=1 | while read -r step; do {at_two_steps}; done"
    recording.record("sh", "-c", script)
    assert recording.value("SELECT count(*) FROM processes") == 3
    assert recording.value("SELECT count(*) FROM ranges WHERE rank IS NULL") == 2 * 5


def test_watch_asks_for_a_window(recording):
    process = recording.start(JOB, 1, "steps=100000", "print-steps=1", flags=["--steps", "0:2"])
    said = ampscope("watch", recording.path, "--once", "--trace", 7).stderr
    first, end = map(int, said.split("--steps ")[1].split(":"))
    assert any(int(line) > end + 2 for line in process.stdout)
    wait_until(lambda: len(steps_with_detail(report(recording.spool), 1)) == 2 + 7)
    assert steps_with_detail(report(recording.spool), 1) == {0, 1, *range(first, end)}


def test_watch_follows_every_rank_under_a_low_limit_on_open_files(recording):
    script = f"for rank in $(seq 0 58); do {JOB} $rank steps=3 & done; wait; {JOB} 59 steps=3 hang=1"
    recording.kill(recording.start("sh", "-c", script))
    watch = f"ulimit -n 40; {AMPSCOPE} watch {recording.spool} --once --format json --fail-on rank_failed"
    events = [json.loads(line) for line in run("sh", "-c", watch, expect=1).stdout.splitlines()]
    states = {event["state"]: event["ranks"] for event in events if event["event"] == "ranks"}
    assert states == {"finished": list(range(59)), "killed": [59]}


def test_watch_gives_the_compute_of_steps_with_many_kernels(recording):
    recording.record(JOB, 1, "steps=24", "more-kernels=20000", "records=4096", flags=["--keep-spool"])
    lines = ampscope("watch", recording.spool, "--once", "--format", "json").stdout.splitlines()
    assert json.loads(lines[0])["compute_ns"] == pytest.approx(11e6, rel=0.01)
