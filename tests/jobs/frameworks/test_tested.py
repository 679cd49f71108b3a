"""The rows of docs/frameworks/tested.md: one of each framework, or all of them by `make test-frameworks`."""

import os

import pytest
from support import frameworks, quality
from support.hook import AMP_FINDINGS

# A rank that shares its core with another test is a straggler.
pytestmark = pytest.mark.alone

USUAL = {"megatron-core-pipeline-fp16", "torchtitan-fsdp", "trl-grpo", "none-gan"}
ROWS = [row for row in frameworks.ROWS if str(row) in USUAL or os.environ.get("AMPSCOPE_ALL_FRAMEWORKS")]
ABOUT_HEALTH = AMP_FINDINGS | {
    *("loss_spike", "updates_lost", "bad_resume", "duplicate_data", "not_training"),
    *("hang", "stalled", "rank_failed", "restart", "collective_mismatch", "straggler"),
}
NAMES = {"Megatron-Core": "megatron_core", "torchtitan": "torchtitan", "TRL": "transformers", "none": "none"}


@pytest.fixture(scope="module", params=ROWS, ids=str)
def trial(request, tmp_path_factory):
    return frameworks.Trial(tmp_path_factory.mktemp("row"), request.param)


def test_steps_and_skips_are_those_of_the_log(trial):
    assert trial.counts() == trial.logged_counts()
    skipped = {step["step"] for step in trial.report["steps"] if step["outcome"] == "skipped"}
    assert skipped == {step for step, line in enumerate(trial.log) if line.get("skipped")}
    assert bool(skipped) == ("fp16" in trial.row.name)
    assert trial.report["amp"]["applied"] == len(trial.log) - len(skipped)


def test_the_loss_and_the_norm_are_those_of_the_log(trial):
    assert trial.loss_error() < 0.01
    assert trial.norm_error() is None if trial.row.name == "GAN" else trial.norm_error() < 0.01


def test_tokens_and_flops_are_those_of_the_formula(trial):
    assert trial.report["throughput"]["tokens_per_step"] == trial.log[-1].get("tokens")
    assert trial.flops_error() < 0.02


def test_the_layout_and_the_framework_are_named(trial):
    assert (trial.report["layout"], trial.report["framework"]) == (
        trial.row.layout,
        NAMES[trial.row.framework],
    )


def test_the_losses_are_the_same_without_record(trial):
    assert [line["loss"] for line in trial.log] == [line["loss"] for line in trial.plain_log]


def test_a_healthy_run_has_no_finding_about_numerics_failures_or_ranks(trial):
    assert (trial.report["amp"]["verdict"], trial.report["ending"]["state"]) == ("healthy", "finished")
    assert not quality(trial.report).keys() & {"hook_failed", "target_missing", "step_end_guessed"}
    found = [(each["id"], each["rank"]) for each in trial.report["findings"] if each["id"] in ABOUT_HEALTH]
    if trial.row.name == "context" and found == [("straggler", 0)]:
        pytest.xfail("rank 0's kernels take 6% longer on the null device, where each has the same length")
    assert not found


def test_only_reinforcement_learning_has_rollouts_and_no_job_evaluates(trial):
    parts = {part["name"]: part["ns"] for part in trial.report["run_time"]["parts"]}
    assert parts["evaluation"] == 0
    assert (parts["rollouts"] > 0) == (trial.row.name == "GRPO")


def test_the_manual_has_this_row(trial):
    assert frameworks.table_line(trial.cells()) in frameworks.PAGE.read_text()
