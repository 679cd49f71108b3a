"""ampscope watch, on a job that runs."""

import json
import os
import pty
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest
from support import AMPSCOPE, ampscope, report, run
from support.failures import wait_until
from support.watching import obedient_job, started

pytestmark = pytest.mark.alone

PROMETHEUS = Path.home() / ".cache" / "ampscope" / "prometheus" / "usr" / "bin"


@pytest.fixture
def job(tmp_path):
    with obedient_job(tmp_path) as job:
        yield job


def events_until(watch, holds):
    events = []
    for line in watch.stdout:
        events.append(json.loads(line))
        if holds(events[-1]):
            break
    return events


def test_a_slowdown_is_named_within_10_steps_and_the_end_is_told(job):
    job.train(40, 0.03)
    with started(AMPSCOPE, "watch", job.database, "--format=json") as watch:
        events_until(watch, lambda event: event["event"] == "ranks")
        job.train(10, 0.09)
        found = events_until(watch, lambda event: event.get("id") in ("slowdown", "stalled"))[-1]
        assert (found["id"], found["step"], found["event"]) == ("slowdown", 40, "finding")
        job.end()
        rest = events_until(watch, lambda event: False)
        assert [event.get("state", event["event"]) for event in rest[-2:]] == ["finished", "ended"]
        assert watch.wait() == 0


def bytes_read(process):
    with open(f"/proc/{process.pid}/io") as counts:
        return int(counts.readline().split()[1])


def test_only_what_is_new_is_read_and_none_of_it_is_lost(job):
    job.train(20_000)
    with started(AMPSCOPE, "watch", job.database, "--format=json") as watch:
        events_until(watch, lambda event: event.get("step") == 19_999)
        whole = bytes_read(watch)
        job.train(1_000)
        events = events_until(watch, lambda event: event.get("step") == 20_999)
        assert bytes_read(watch) - whole < whole / 5
        assert 2 <= events[-1]["loss"] <= 2.1 and events[-1]["loss_scale"] == 1024


def test_a_stall_is_told_once_and_so_is_its_end(job):
    job.train(20, 0.01)
    with started(AMPSCOPE, "watch", job.database, "--format=json", "--fail-on=hang") as watch:
        events = events_until(watch, lambda event: event.get("id") == "stalled")
        assert [event["state"] for event in events if event["event"] == "ranks"][-1] == "still"
        job.train(1)
        assert events_until(watch, lambda event: event.get("id") == "stalled")[-1]["event"] == "over"
        job.end()
        assert watch.wait() == 0


def test_a_frozen_process_stands_still(job):
    job.train(20, 0.01)
    pid = report(job.database)["ranks"][0]["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        ampscope("watch", job.database, "--hang-after=1s", "--fail-on=hang", expect=1)
    finally:
        os.kill(pid, signal.SIGCONT)


def test_report_reads_the_spool_of_a_job_that_runs(job):
    job.train(12)
    result = ampscope("report", job.database, "--format=json")
    assert "is still being recorded" in result.stderr
    assert json.loads(result.stdout)["ranks"][0]["state"] == "running"


def test_a_terminal_gets_one_screen_that_is_drawn_again(job):
    job.train(30, 0.002)
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [AMPSCOPE, "watch", job.database], stdout=theirs, env={**os.environ, "NO_COLOR": "1"}
    ) as watch:
        screens = os.read(ours, 4096)
        job.end()
        while b"(ended)" not in screens:
            screens += os.read(ours, 4096)
        assert watch.wait(60) == 0
    os.close(ours)
    os.close(theirs)
    first = screens.decode().split("\x1b[H")[1]
    assert "Speed: step 29" in first and "loss scale 1024" in first and "rank 0 training" in first


@pytest.mark.skipif(not PROMETHEUS.exists(), reason="needs scripts/install-prometheus")
def test_prometheus_accepts_and_serves_the_metrics(job, tmp_path):
    job.train(30)
    (folder := tmp_path / "metrics").mkdir()
    ampscope("watch", job.database, "--once", "--prometheus", folder / "job.prom")
    assert os.listdir(folder) == ["job.prom"]
    run(PROMETHEUS / "promtool", "check", "metrics", input=(folder / "job.prom").read_text())

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    exporter = PROMETHEUS / "prometheus-node-exporter"
    flags = [
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={folder}",
    ]

    def scrape():
        try:
            return (
                urllib.request.build_opener(urllib.request.ProxyHandler({}))
                .open(f"http://{address}/metrics")
                .read()
                .decode()
            )
        except OSError:
            return ""

    with started(exporter, *flags, f"--web.listen-address={address}", stderr=subprocess.DEVNULL):
        served = wait_until(scrape, 60)
    assert 'ampscope_step{run="run.db"} 29' in served and "node_textfile_scrape_error 0" in served
    assert 'ampscope_ranks{run="run.db",state="training"} 1' in served


def test_bad_requests_are_refused_and_nothing_is_overwritten(job, tmp_path):
    job.train(1)
    (tmp_path / "notes.txt").write_text("mine")
    assert (
        "would be lost"
        in ampscope("watch", job.database, "--prometheus", tmp_path / "notes.txt", expect=2).stderr
    )
    assert "not a duration" in ampscope("watch", job.database, "--hang-after=soon", expect=2).stderr
    job.end()
    assert "ampscope report" in ampscope("watch", job.database, "--once", expect=2).stderr


@pytest.mark.parametrize(("pattern", "size"), [("*.events", 0), ("*.events", 8192), ("*.steps", 0)])
def test_a_recording_that_is_cut_off_is_told_and_is_no_failure_of_the_job(job, pattern, size):
    job.train(20, 0.01)
    with started(AMPSCOPE, "watch", job.database, "--format=json") as watch:
        events = events_until(watch, lambda event: event["event"] == "ranks")
        [path] = job.database.resolve().glob(pattern)
        os.truncate(path, size)
        job.train(50, 0.01)
        events += events_until(watch, lambda event: event["event"] == "recording")
        job.end()
        events += events_until(watch, lambda event: False)
    told = {event["id"] for event in events if "id" in event}
    assert "spool_damaged" in told and not told & {"rank_failed", "hang"}
    assert "unknown" in [event.get("state") for event in events]
