"""Signals while a file is written, and standard streams that are closed."""

import os
import shlex
import signal
import subprocess
import time

import pytest
from support import AMPSCOPE, TEST_PROGRAMS, ampscope, report, run

pytestmark = pytest.mark.alone

JOB = TEST_PROGRAMS / "nvtx_job"
STEPS = 2000


def interrupted(folder, number, *arguments):
    """Sends the signal while the partial file holds data, and returns what was said."""
    command = ["env", "--default-signal", AMPSCOPE, *map(str, arguments)]
    process = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    while True:
        # Looking only while it is stopped leaves no race with its end.
        os.kill(process.pid, signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), "it ended before it was seen writing"
        writing = any(path.stat().st_size > 0 for path in folder.glob(".*.partial"))
        if writing:
            # For half a second after the job's end, `record` takes a signal to have been meant for the job.
            time.sleep(0.6)
            os.kill(process.pid, number)
        os.kill(process.pid, signal.SIGCONT)
        if writing:
            break
        time.sleep(0.001)
    said = process.communicate()[1]
    assert process.returncode == -number
    return said


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_while_record_writes_leaves_the_spool_and_says_so(tmp_path, number):
    said = interrupted(tmp_path, number, "record", "--", JOB, "steps", STEPS)
    assert f"stopped by {number.name}; run.db was not written" in said
    assert {path.resolve().name for path in tmp_path.iterdir()} == {"run.db.spool"}
    ampscope(*shlex.split(said.split("Recover it with: ampscope ")[1]), cwd=tmp_path)
    assert len(report(tmp_path / "run.db")["steps"]) == STEPS


@pytest.mark.parametrize("command", ["import", "export"])
def test_a_signal_leaves_the_old_output_and_no_partial_file(tmp_path, command):
    ampscope("record", "--", JOB, "steps", STEPS, cwd=tmp_path)
    (tmp_path / "out").write_text("old")
    assert "out was not written" in interrupted(tmp_path, signal.SIGTERM, command, "run.db", "-fo", "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run.db"]
    assert (tmp_path / "out").read_text() == "old"


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_record_works_with_closed_streams(tmp_path, closing):
    job = f"echo out && echo error >&2 && cat && {JOB} steps 3"
    record = [AMPSCOPE, "record", "--", "sh", "-c", job]
    run("sh", "-c", f'exec "$@" {closing}', "sh", *record, cwd=tmp_path, input="")
    assert len(report(tmp_path / "run.db")["steps"]) == 3
    lost = run("sh", "-c", 'exec "$@" >&-', "sh", AMPSCOPE, "report", tmp_path / "run.db", expect=2)
    assert "standard output: cannot be written" in lost.stderr


def test_nobody_reading_standard_error_stops_neither_record_nor_its_job(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    # Both have something to say: the job never reaches these steps.
    record = [AMPSCOPE, "record", "--steps", "10:", "--", JOB, "steps", "3"]
    assert subprocess.run(record, cwd=tmp_path, stderr=writing, check=False).returncode == 0
    assert len(report(tmp_path / "run.db")["steps"]) == 3
    # The job's own writes fail as they would without `record`.
    record = [AMPSCOPE, "record", "-f", "--", "sh", "-c", "echo >&2"]
    assert subprocess.run(record, cwd=tmp_path, stderr=writing, check=False).returncode == -signal.SIGPIPE
    os.close(writing)


def test_a_sweep_passes_on_the_same_signals_as_record(tmp_path):
    job = "trap 'touch told; exit' USR2; touch ready; while :; do sleep 0.01; done"
    sweep = [AMPSCOPE, "sweep", "-o", "out", "--vary", "A=1", "--timeout", "30", "--", "sh", "-c", job]
    with subprocess.Popen(sweep, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "ready").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGUSR2)
        assert "again to resume" in process.communicate()[1]
    assert process.returncode == 130
    assert (tmp_path / "told").exists()
