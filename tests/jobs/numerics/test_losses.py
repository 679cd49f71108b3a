"""The job's loss, however it is normalised, chunked or sharded, against what each job would log."""

import pytest
from support import ROOT, quality
from support.hook import Launch

DIVIDED = [f"divided+{by}:2" for by in ("all", "all_times_ranks", "mean_count", "own", "padded", "fixed")]
CHUNKED = ["chunked+function:2", "chunked+gradient:2"]
HEALTHY = [*DIVIDED, *CHUNKED, "offloaded:2", "engine:2", "signed:2"]


class Loops(Launch):
    script = ROOT / "tests" / "jobs" / "numerics" / "jobs" / "losses.py"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Loops(
        tmp_path_factory.mktemp("losses"), [*HEALTHY, "rollouts:2", "split_vocabulary:2", "unseen:2"]
    )


def losses_of(result):
    return [each["loss"] for each in result["losses"]]


@pytest.mark.parametrize("label", HEALTHY)
def test_the_loss_is_the_one_that_the_job_logs(jobs, label):
    result = jobs.report(label)
    assert losses_of(result) == pytest.approx(jobs.facts(label)[0]["losses"], rel=1e-5)
    assert {each["name"] for each in result["losses"]} == {"loss"}
    assert not result["spikes"] and result["amp"]["verdict"] == "healthy"
    assert "hook_failed" not in quality(result)


def test_each_rank_keeps_its_own_part(jobs):
    result = jobs.report("divided+all:2")
    own = [step["loss"] for step in result["steps"] if step["step"] == 16]
    assert sum(own) == pytest.approx(losses_of(result)[16]) and own[0] > 10 * own[1]


@pytest.mark.parametrize("label", CHUNKED)
def test_chunks_are_no_accumulation_and_two_clips_have_one_norm(jobs, label):
    result = jobs.report(label)
    assert result["config"]["accumulate"] == "1"
    norms = [step["gradient_norm"] for step in result["steps"] if step["rank"] == 0]
    assert norms == pytest.approx(jobs.facts(label)[0]["norms"], rel=1e-5)


def test_a_call_of_the_engine_is_a_backward_pass(jobs):
    direct, usual = jobs.report("engine:2"), jobs.report("divided+own:2")
    assert direct["run_time"]["usual_step_ns"]["backward"] > 0
    assert direct["throughput"]["flops_per_step"] == usual["throughput"]["flops_per_step"] > 0


def test_a_sharded_loss_is_read_and_its_nan_is_critical(jobs):
    result = jobs.report("split_vocabulary:2")
    assert losses_of(result)[:16] == pytest.approx(jobs.facts("split_vocabulary:2")[0]["losses"], rel=1e-5)
    assert [each["step"] for each in result["losses"] if not each["finite"]] == list(range(16, 24))
    assert {each["step"] for each in result["findings"] if each["severity"] == "critical"} == {16}


def test_a_run_whose_loss_cannot_be_seen_is_not_healthy(jobs):
    result = jobs.report("unseen:2")
    assert not result["losses"] and result["amp"]["verdict"] == "unknown"
    assert "the loss could not be read" in result["amp"]["reason"]


def test_the_prompts_of_rollouts_are_not_the_samples_of_a_step(jobs):
    throughput = jobs.report("rollouts:2")["throughput"]
    assert throughput["tokens_per_s"] / throughput["samples_per_s"] == pytest.approx(16)
