"""Logs that the frameworks themselves print here, and other people's."""

import json
import subprocess
from pathlib import Path

import pytest
from support import AMPSCOPE, TORCH_PYTHON, TRACES, quality, report, run

CASES = TRACES.parent / "cases"
needs_cases = pytest.mark.skipif(not CASES.is_dir(), reason="needs the cases beside AMPSCOPE_TRACES")


def losses_of(result):
    return [step["loss"] for step in result["steps"] if step["loss"] is not None]


@pytest.mark.parametrize(
    ("job", "package", "digits"),
    [("trainer", "transformers", 1e-3), ("deepspeed", "deepspeed", 1e-3), ("lightning", "lightning", 1e-2)],
)
def test_a_log_gives_the_steps_and_losses_of_the_recording(tmp_path, job, package, digits):
    probe = f"from importlib.util import find_spec as f; exit(not f('{package}'))"
    if run(TORCH_PYTHON, "-c", probe, expect=None).returncode:
        pytest.skip("needs requirements-frameworks.txt")
    database, log, folder = tmp_path / "run.db", tmp_path / "train.log", tmp_path / "output"
    folder.mkdir()
    script = Path(__file__).with_name("logging_jobs.py")
    with log.open("w") as output:
        command = [AMPSCOPE, "record", "-o", database, "--", TORCH_PYTHON, "-u", script, job, folder]
        code = subprocess.run(command, stdout=output, stderr=subprocess.STDOUT, timeout=240).returncode
    assert code == 0, log.read_text()[-3000:]

    own, recorded, logged = json.loads((folder / "own.json").read_text()), report(database), report(log)
    # A recording counts from 0, and these frameworks from 1.
    assert [step["step"] for step in logged["steps"]] == [step["step"] + 1 for step in recorded["steps"]]
    assert losses_of(logged) == pytest.approx(own, rel=digits, abs=1e-4)
    assert losses_of(logged) == pytest.approx(losses_of(recorded), rel=digits, abs=1e-4)
    assert logged["amp"]["verdict"] == "healthy"
    if job == "trainer":
        # Its folder has two checkpoints, each with a state and with zip archives that are not to be unpacked.
        assert losses_of(report(folder)) == pytest.approx(own, rel=1e-5)


@needs_cases
@pytest.mark.parametrize(
    ("case", "step", "rank", "words"),
    [
        ("megatron-gradnorm-nan", 61, None, "been Inf or NaN since step 61"),
        ("megatron-nan-abort", 41, 5, "an error about a NaN"),
        ("hf-trainer-nan", 8, None, "been Inf or NaN since step 8"),
        ("deepspeed-minimum", None, None, "gave up"),
    ],
)
def test_logs_of_runs_that_collapsed(case, step, rank, words):
    result = report(CASES / case)
    [finding] = [each for each in result["findings"] if each["id"] == "scale_collapse"]
    assert (result["amp"]["verdict"], finding["severity"], finding["rank"]) == ("collapsed", "critical", rank)
    assert words in finding["message"] and step in (None, finding["step"])


@needs_cases
def test_overflows_that_land_on_one_scale():
    result = report(CASES / "fairseq-averaged-scale")
    assert (result["amp"]["skipped"], result["amp"]["verdict"], result["step_ns"]) == (
        10,
        "healthy",
        400_000_000,
    )
    assert "repeated_log_lines" not in quality(result)


@needs_cases
def test_a_log_with_only_a_counter_is_not_called_healthy():
    assert report(CASES / "watchdog-deepspeed")["amp"]["verdict"] == "unknown"


@needs_cases
@pytest.mark.parametrize(
    ("case", "severity", "words"),
    [
        ("nccl-tests-wrong", "critical", "allreduce benchmark returned wrong data at 5 message sizes"),
        ("nccl-tests-no-mpi", "warning", "4 processes each ran alone"),
    ],
)
def test_benchmarks_that_failed(case, severity, words):
    [finding] = report(CASES / case)["findings"]
    assert (finding["id"], finding["severity"]) == ("benchmark_failed", severity) and words in finding[
        "message"
    ]


@needs_cases
def test_repeated_windows():
    result = report(CASES / "repeat-windows")
    assert (len(result["ranks"]), result["step_count"]) == (2, 6)
    assert sorted({step["step"] for step in result["steps"]}) == [3, 4, 5, 8, 9, 10]


@pytest.mark.skipif(not (TRACES / "logs/neox").is_dir(), reason="needs AMPSCOPE_TRACES")
def test_neox():
    result = report(TRACES / "logs/neox")
    amp = result["amp"]
    assert (amp["applied"], amp["initial_scale"], amp["final_scale"]) == (1024, 4096, 8192)
    assert (result["steps"][0]["duration_ns"], result["steps"][0]["loss"]) == (3_477_600_000, 11.06431)
