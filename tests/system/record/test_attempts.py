"""An earlier recording never keeps a job from running, and is never taken for the newest."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from support import AMPSCOPE, BUILD, TEST_PROGRAMS, ampscope, report

JOB = TEST_PROGRAMS / "nvtx_job"

# Runs STEPS steps, and then dies of SIGNAL if that is set. It has a rank only if RANK is set.
SCRIPT = """
import ampscope, os
for _ in range(int(os.environ["STEPS"])):
    with ampscope.step() as step:
        step.update("applied", loss=1.0)
if number := int(os.environ["SIGNAL"]):
    os.kill(os.getpid(), number)
"""


def attempt(folder, steps, *flags, dies_of=0, **variables):
    variables |= {"STEPS": str(steps), "SIGNAL": f"{dies_of:d}", "PYTHONPATH": f"{BUILD}/lib/ampscope/python"}
    ampscope("record", *flags, "--", sys.executable, "-c", SCRIPT, env=variables, cwd=folder, expect=-dies_of)


def steps_of_attempts(*inputs):
    result = report(*inputs)
    return [*(each["steps"] for each in result["attempts"]), result["step_count"]]


def watched_steps(name):
    lines = ampscope("watch", "--once", "--format", "json", name).stdout.splitlines()
    return json.loads(lines[0])["step"] + 1


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def findings(*inputs):
    return [each["id"] for each in report(*inputs)["findings"]]


@pytest.mark.parametrize("variables", [{}, {"RANK": "0"}])
def test_the_same_command_again_is_a_new_attempt(tmp_path, variables):
    attempt(tmp_path, 9, dies_of=signal.SIGTERM, **variables)
    first = (tmp_path / "run.db").read_bytes()
    attempt(tmp_path, 7, dies_of=signal.SIGKILL, **variables)
    attempt(tmp_path, 4, **variables)
    assert names_in(tmp_path) == ["run.attempt2.db", "run.attempt3.db", "run.db"]
    assert (tmp_path / "run.db").read_bytes() == first
    for inputs in ([tmp_path / "run.db"], list(tmp_path.glob("*.db")), [tmp_path]):
        assert steps_of_attempts(*inputs) == [9, 7, 4]
    result = report(tmp_path / "run.db")
    assert [each["signal"] for each in result["attempts"]] == [signal.SIGTERM, signal.SIGKILL]
    assert "restart" in findings(tmp_path / "run.db")
    assert "duplicate_inputs" not in json.dumps(report(*tmp_path.glob("*.db")))
    assert [each["step"] for each in report(tmp_path / "run.db", "--last", 2)["steps"]] == [2, 3]


def test_an_attempt_that_ended_well_is_listed_and_costs_nothing(tmp_path):
    attempt(tmp_path, 9)
    attempt(tmp_path, 4)
    [earlier] = report(tmp_path / "run.db")["attempts"]
    assert (earlier["steps"], earlier["lost_steps"], earlier["lost_ns"]) == (9, 0, 0)
    assert "restart" not in findings(tmp_path / "run.db")
    assert "It did not fail" in ampscope("report", tmp_path / "run.db").stdout


def test_attempts_can_be_named_alone_joined_and_exported(tmp_path):
    attempt(tmp_path, 9, dies_of=signal.SIGTERM)
    attempt(tmp_path, 4)
    assert steps_of_attempts(tmp_path / "run.attempt1.db") == [9]
    assert steps_of_attempts(tmp_path / "run.attempt2.db") == [4]
    assert "not the last attempt" in ampscope("report", tmp_path / "run.attempt1.db").stderr
    ampscope("import", "run.db", "-o", "joined.db", cwd=tmp_path)
    assert steps_of_attempts(tmp_path / "joined.db") == [9, 4]
    for name in ("run", "run.attempt2"):
        ampscope("export", f"{name}.db", "-o", f"{name}.json", cwd=tmp_path)
    assert (tmp_path / "run.json").read_text() == (tmp_path / "run.attempt2.json").read_text()


@pytest.mark.parametrize("flags", [[], ["--spool-dir", "local"]])
def test_a_running_or_killed_attempt_is_the_one_that_is_read(recording, flags):
    recording.record(JOB, "steps", 9, flags=flags)
    process = recording.start(JOB, "hang", 3, flags=flags)
    assert steps_of_attempts(recording.path) == [9, 3]
    assert watched_steps(recording.path) == 3
    recording.kill(process)
    recording.record(JOB, "steps", 5, flags=flags)
    assert steps_of_attempts(recording.path) == steps_of_attempts(*recording.folder.glob("*.db")) == [9, 3, 5]


def test_ranks_that_outlived_their_launcher_are_an_earlier_attempt(recording):
    recording.start(JOB, "hang", 3)
    recording.record(JOB, "steps", 5)
    assert steps_of_attempts(recording.path) == [3, 5]


def test_watch_passes_over_the_spool_of_a_killed_attempt(recording):
    recording.kill(recording.start(JOB, "hang", 9))
    recording.start(JOB, "hang", 3)
    for name in (recording.path, recording.spool):
        assert watched_steps(name) == 3


def test_force_replaces_every_attempt_as_soon_as_the_job_starts(recording):
    recording.record(JOB, "steps", 9)
    recording.kill(recording.start(JOB, "hang", 7))
    recording.kill(recording.start(JOB, "hang", 3, flags=["-f"]))
    assert steps_of_attempts(recording.path) == [3]
    recording.record(JOB, "steps", 5, flags=["-f"])
    assert names_in(recording.folder) == ["run.db"]
    assert steps_of_attempts(recording.path) == [5]


def test_what_a_killed_record_was_about_to_delete_goes_with_the_next_force(recording):
    recording.record(JOB, "steps", 9)
    waiting = recording.folder / ".run.db.replaced"
    waiting.mkdir()
    recording.path.rename(waiting / "run.db")
    recording.record(JOB, "steps", 5)
    assert steps_of_attempts(recording.folder) == [5] and names_in(waiting) == ["run.db"]
    recording.record(JOB, "steps", 3, flags=["-f"])
    assert names_in(recording.folder) == ["run.db"]


@pytest.mark.parametrize(("dies_of", "restarts"), [(signal.SIGTERM, {}), (0, {"SLURM_RESTART_COUNT": "1"})])
def test_a_glob_finds_a_job_that_moved_to_other_hosts(tmp_path, dies_of, restarts):
    def on_hosts(hosts, steps, **options):
        for rank, host in enumerate(hosts):
            attempt(
                tmp_path,
                steps,
                "-o",
                f"run-{host}.db",
                RANK=str(rank),
                WORLD_SIZE="2",
                SLURM_JOB_ID="7",
                **options,
            )

    on_hosts("ab", 9, dies_of=dies_of)
    on_hosts("cd", 4, **restarts)
    assert steps_of_attempts(*tmp_path.glob("run-*.db")) == [9, 4]
    assert {each["rank"] for each in report(*tmp_path.glob("run-*.db"))["steps"]} == {0, 1}


def test_two_unrelated_runs_are_still_refused(tmp_path):
    for name in ("a.db", "b.db"):
        ampscope("record", "-o", name, "--", JOB, "steps", 3, cwd=tmp_path)
    assert "both claim rank 0" in ampscope("report", "a.db", "b.db", cwd=tmp_path, expect=2).stderr


def test_a_newest_attempt_with_nothing_to_read_is_an_error_and_an_older_one_is_not(recording):
    recording.record(JOB, "steps", 9)
    recording.record("false", expect=1)
    assert "run.attempt2.db holds no process" in ampscope("report", recording.path, expect=2).stderr
    recording.kill(recording.start(JOB, "hang", 3, flags=["--spool-dir", "local"]))
    shutil.rmtree(recording.folder / "local")
    assert "on another machine or is gone" in ampscope("report", recording.path, expect=2).stderr
    recording.record(JOB, "steps", 5)
    assert steps_of_attempts(recording.path) == [9, 5]


def test_records_that_start_together_each_get_a_name(tmp_path):
    record = [AMPSCOPE, "record", "--", sys.executable, "-c", SCRIPT]
    variables = {**os.environ, "STEPS": "3", "SIGNAL": "0", "PYTHONPATH": f"{BUILD}/lib/ampscope/python"}
    processes = [
        subprocess.Popen(record, cwd=tmp_path, env={**variables, "RANK": str(rank)}) for rank in range(6)
    ]
    assert [process.wait(60) for process in processes] == [0] * 6
    assert len(names_in(tmp_path)) == 6
    assert sorted(
        report(path)["steps"][0]["rank"]
        for path in (tmp_path / f"run.attempt{number}.db" for number in range(1, 7))
    ) == list(range(6))


def test_a_name_that_is_taken_while_the_job_runs_is_left_alone(recording):
    recording.record("sh", "-c", f"{JOB} steps 2; rm run.db; echo precious > run.db")
    assert recording.path.read_text() == "precious\n"
    assert steps_of_attempts(recording.folder / "run.attempt2.db") == [2]


def test_the_users_own_link_stays_a_link(recording):
    (recording.folder / "big").mkdir()
    recording.path.symlink_to("big/kept.db")
    for steps, flags in ((2, []), (3, ["-f"]), (4, [])):
        recording.record(JOB, "steps", steps, flags=flags)
    assert recording.path.is_symlink()
    assert steps_of_attempts(recording.path) == [3, 4]


@pytest.mark.parametrize("flags", [["--spool-dir", "a"], ["--spool-dir", "b"], ["--spool-dir", "local"]])
def test_two_outputs_never_share_a_spool(recording, flags):
    first, second = recording.folder / "a/run.db", recording.folder / "b/run.db"
    recording.path = first
    process = recording.start(JOB, "hang", 3, flags=["-f", *flags])
    recording.path = second
    recording.record(JOB, "steps", 5, flags=["-f", *flags])
    recording.kill(process)
    recording.record(JOB, "steps", 6, flags=["-f", *flags])
    assert (steps_of_attempts(first), steps_of_attempts(second)) == ([3], [6])
