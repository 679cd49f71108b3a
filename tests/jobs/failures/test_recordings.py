"""Real jobs that raise, crash, hang or restart."""

import sys

import pytest
from support import TORCH_PYTHON, ampscope, report
from support.failures import JOBS, Failures, finding

pytestmark = pytest.mark.alone

DYING = ("exception", "kill", "abort")
HANGING = ("hang", "hang_all", "gil", "spin_all")
MISLEADING = ("lost_data", "swallowed")
PAUSED = ("checkpoint", "evaluation")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """With `live`: each job's report from while it stood still."""
    jobs = Failures(
        tmp_path_factory.mktemp("failures"), [*DYING, "startup", "exit", *MISLEADING, *PAUSED, *HANGING]
    )
    try:
        for label in (*HANGING, "checkpoint"):
            jobs.wait_for_standstill(label)
        jobs.live = {label: jobs.report(label) for label in (*HANGING, *PAUSED)}
        jobs.impatient = {label: jobs.report(label, "--hang-after", "4s") for label in ("hang", *PAUSED)}
        jobs.watch = ampscope("watch", jobs.spool("hang"), "--hang-after=4s", "--fail-on=hang", expect=None)
    finally:
        jobs.end()
    return jobs


@pytest.mark.parametrize("label", DYING + HANGING)
def test_the_rank_the_step_and_the_function_are_named(jobs, label):
    assert jobs.names_rightly(label), jobs.report(label)["findings"]


@pytest.mark.parametrize("label", ["exception", "hang"])
def test_a_job_that_died_or_hung_is_not_advised_on_tuning(jobs, label):
    found = {each["id"] for each in jobs.report(label)["findings"]}
    assert found & {"rank_failed", "hang"} and not found & {"single_bucket", "small_buckets", "exposed_comm"}


def test_a_rank_that_raised_is_not_listed_as_finished(jobs):
    rank = jobs.report("exception")["ranks"][jobs.truth("exception")["rank"]]
    assert (rank["state"], rank["exit_code"]) == ("failed", 1)


@pytest.mark.parametrize("label", MISLEADING)
def test_a_ranks_own_error_is_not_put_down_to_the_network(jobs, label):
    found = finding(jobs.report(label), "rank_failed")
    assert found["ranks"] == [jobs.truth(label)["rank"]] and "it raised" in found["message"]


def test_a_crash_before_training_is_named(jobs):
    found = finding(jobs.report("startup"), "rank_failed")
    assert found["ranks"] == [jobs.truth("startup")["rank"]]
    assert "before its first step, in planted_exception" in found["message"]


def test_a_rank_that_leaves_early_is_blamed_and_not_those_that_miss_it(jobs):
    found = finding(jobs.report("exit"), "rank_failed")
    assert found["ranks"] == [jobs.truth("exit")["rank"]] and "exited normally" in found["message"]


@pytest.mark.parametrize("label", HANGING)
def test_a_live_job_has_stalled_and_its_stacks_are_there_within_5_seconds(jobs, label):
    result = jobs.live[label]
    assert finding(result, "stalled")["severity"] == "warning" and not finding(result, "hang")
    assert "planted_" in finding(result, "stalled")["message"]
    assert all(each["stack"] for each in result["unfinished"])


def test_it_hangs_after_the_time_that_is_given(jobs):
    assert finding(jobs.impatient["hang"], "hang")["cause"] == "never_called"
    assert jobs.watch.returncode == 1 and "critical hang" in jobs.watch.stdout


@pytest.mark.parametrize("label", PAUSED)
def test_a_checkpoint_or_an_evaluation_is_never_a_hang(jobs, label):
    assert not finding(jobs.live[label], "stalled")
    for result in (jobs.live[label], jobs.impatient[label], jobs.report(label)):
        assert not finding(result, "hang")
    assert label in finding(jobs.impatient[label], "stalled")["message"]


def test_equal_stacks_are_grouped_with_the_users_frames_first(jobs):
    text = " ".join(ampscope("report", jobs.spool("hang")).stdout.split())
    rank = jobs.truth("hang")["rank"]
    others = " and ".join(str(each) for each in range(3) if each != rank)
    assert f"Stack of rank {rank}: planted_hang (failing.py:" in text
    assert f"Stack of ranks {others}: train (failing.py:" in text


def test_a_database_keeps_it_all(jobs, tmp_path):
    ampscope("import", jobs.spool("abort"), "-o", tmp_path / "run.db")
    assert report(tmp_path / "run.db")["unfinished"] == jobs.report("abort")["unfinished"]


def test_each_attempt_of_an_elastic_job_is_accounted_for(tmp_path):
    torchrun = [TORCH_PYTHON, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *rendezvous, JOBS / "failing.py", tmp_path]
    ampscope(
        "record", "-o", tmp_path / "run.db", "--", *command, env={"GLOO_SOCKET_IFNAME": "lo"}, timeout=300
    )
    result = report(tmp_path / "run.db")
    (attempt,) = result["attempts"]
    assert [attempt[key] for key in ("rank", "step", "steps", "lost_steps")] == [1, 14, 14, 4]
    assert attempt["exception"] == "ValueError: a sample is corrupt"
    assert result["step_count"] == 20 and not finding(result, "rank_failed")
    parts = {part["name"]: part["ns"] for part in result["run_time"]["parts"]}
    assert finding(result, "restart")["run_cost_ns"] == pytest.approx(parts["restarts"], rel=0.02)
    assert sum(time or 0 for time in parts.values()) == result["run_time"]["total_ns"]


def test_a_crash_before_torch_is_imported_is_named(tmp_path):
    ampscope(
        "record", "-o", tmp_path / "run.db", "--", sys.executable, "-c", "import no_such_package", expect=1
    )
    assert "ModuleNotFoundError" in finding(report(tmp_path / "run.db"), "rank_failed")["message"]


def test_the_jobs_own_faulthandler_signals_and_threads_are_left_alone(tmp_path):
    job = """
import faulthandler, os, signal, threading, torch
faulthandler.enable()
faulthandler.dump_traceback_later(2.5)
signal.signal(signal.SIGUSR1, lambda *_: print("own handler", threading.active_count(), flush=True))
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters())
model(torch.ones(2)).backward()
optimizer.step()
threading.Event().wait(3)
os.kill(os.getpid(), signal.SIGUSR1)
os.abort()
"""
    result = ampscope("record", "-o", tmp_path / "run.db", "--", TORCH_PYTHON, "-c", job, expect=-6)
    assert "own handler 1" in result.stdout
    assert "Timeout (0:00:02.500000)!" in result.stderr and "Fatal Python error: Aborted" in result.stderr
    assert report(tmp_path / "run.db")["ranks"][0]["signal"] == 6
