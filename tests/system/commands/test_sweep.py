import json
import re
import signal
import subprocess

import pytest
from support import AMPSCOPE, TEST_PROGRAMS, ampscope
from support.simulated import write_trace

pytestmark = pytest.mark.alone

JOB = TEST_PROGRAMS / "paced_job"


def sweep(folder, *arguments, **options):
    result = ampscope("sweep", "-o", folder, "--format", "json", *arguments, **options)
    return json.loads(result.stdout or "null"), result.stderr


def test_it_interleaves_survives_a_failure_and_resumes(tmp_path):
    arguments = ["--vary", "ms=1,bad,2", "--", JOB, "{ms}"]
    result, progress = sweep(tmp_path / "100%", "--repeats", "2", *arguments)
    assert re.findall(r"ms=(\w+), repeat", progress) == ["1", "bad", "2", "bad", "2", "1"]
    assert [(run["name"], run["repeats"]) for run in result["runs"]] == [("ms=1", 2), ("ms=2", 2)]
    assert result["differences"] == {"pace": ["1", "2"]}
    assert [(job["name"], job["exit_code"]) for job in result["failed"]] == [("ms=bad", 3)] * 2
    with open(result["failed"][0]["log"]) as log:
        assert "<bad>" in log.read()

    result, progress = sweep(
        tmp_path / "100%", "--repeats", "3", "--fail-on", "slower>900%", *arguments, expect=1
    )
    assert re.findall(r"ms=(\w+), repeat", progress) == ["bad", "bad", "2", "1", "bad"]
    assert [run["repeats"] for run in result["runs"]] == [3, 3]
    assert "a different command" in sweep(tmp_path / "100%", *arguments, "more", expect=2)[1]


def test_values_are_arguments_and_never_shell_text(tmp_path):
    lists = [
        "--vary",
        r"text=$(echo no); ../{x}\,y",
        "--vary",
        "x=a b,c",
        "--vary",
        "SWEEP_VARIABLE=Ring,Tree",
    ]
    result, _ = sweep(
        tmp_path, "--repeats", "1", *lists, "--", JOB, "1", "--t={text}", "{x...}", "{other}", "[{x},2]"
    )
    assert len(result["runs"]) == 4
    assert {re.search("<1>.*", path.read_text())[0] for path in tmp_path.glob("*.log")} == {
        f"<1><--t=$(echo no); ../{{x}},y>{words}<{{other}}><[{x},2]> {variable}"
        for x, words in (("a b", "<a><b>"), ("c", "<c>"))
        for variable in ("Ring", "Tree")
    }


def test_bad_plans_are_refused_before_any_job(tmp_path):
    for lists, cause in [(["ms"], "NAME=A,B"), (["typo=1,2"], "no {typo}"), (["ms=1", "ms=2"], "twice")]:
        arguments = [word for each in lists for word in ("--vary", each)]
        assert cause in sweep(tmp_path / "new", *arguments, "--", JOB, "{ms}", expect=2)[1]
    assert not (tmp_path / "new").exists()
    assert "every job failed" in sweep(tmp_path, "--vary", "ms=x", "--", JOB, "{ms}", expect=2)[1]


def test_a_job_that_hangs_is_timed_out(tmp_path):
    result, _ = sweep(tmp_path, "--repeats", "1", "--timeout", "3", "--vary", "ms=1,99999", "--", JOB, "{ms}")
    assert [(job["name"], job["exit_code"]) for job in result["failed"]] == [("ms=99999", 124)]


def test_an_interrupted_job_does_not_count_as_done(tmp_path):
    command = [AMPSCOPE, "sweep", "-o", tmp_path, "--vary", "ms=99999", "--", JOB, "{ms}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:
        assert running.stderr.read(5) == "[1/3]"
        assert "another sweep" in ampscope(*command[1:], expect=2).stderr
        running.send_signal(signal.SIGTERM)
        assert "resume" in running.stderr.read()
    assert all("unfinished" in path.name for path in tmp_path.glob("*.db"))


def write_rounds(folder, times):
    """Finished jobs with known step times, in the place of a first sweep's."""
    arguments = ["--vary", f"ms={','.join(times)}", "--", JOB, "{ms}"]
    sweep(folder, "--repeats", "1", *arguments)
    for pace, rounds in times.items():
        stem = str(next(folder.glob(f"ms={pace}-*.1.db"))).removesuffix(".1.db")
        for number, time in enumerate(rounds, 1):
            trace = write_trace(folder.parent / "trace.json", [round(time)] * 8)
            ampscope("import", trace, "-f", "-o", f"{stem}.{number}.db")
    return arguments


def test_until_decided_pairs_rounds_drops_the_worst_and_stops(tmp_path):
    drift = [10_000 * (1 + 0.1 * number) for number in range(12)]
    noise = [1 + 0.006 * (-1) ** number for number in range(12)]
    times = {"1": drift, "2": [1.05 * d * n for d, n in zip(drift, noise)], "3": [2 * d for d in drift]}
    arguments = write_rounds(tmp_path / "sweep", times)

    result, _ = sweep(tmp_path / "sweep", "--until-decided", "--max-repeats", "3", *arguments)
    assert [run["verdict"] for run in result["runs"]] == ["baseline", "inconclusive", "slower"]
    result, progress = sweep(tmp_path / "sweep", "--until-decided", "--max-repeats", "12", *arguments)
    base, slightly, doubly = result["runs"]
    assert (slightly["verdict"], doubly["repeats"], doubly["dropped"]) == ("slower", 3, True)
    assert 3 < base["repeats"] == slightly["repeats"] < 12
    assert "dropping ms=3" in progress
    assert sweep(tmp_path / "sweep", "--repeats", "12", *arguments)[0]["runs"][1]["verdict"] == "inconclusive"


def test_until_decided_gives_up_on_what_always_fails(tmp_path):
    result, _ = sweep(tmp_path, "--until-decided", "--vary", "ms=1,bad", "--", JOB, "{ms}")
    assert len(result["failed"]) == 3
    assert "--until-decided" in sweep(tmp_path, "--max-repeats", "5", "--vary", "A=1", "--", JOB, expect=2)[1]
