"""Jobs with one mistake each are named, and healthy jobs that look like them are not.

The truth is each job's own record of its weights and its samples' indices.
"""

import re

import pytest
from support import ampscope, quality, report
from support.correctness import SilentJobs, faults_in
from support.twins import diff

NORMS = [f"blocks.{block}.norm.{part}" for block in (0, 1) for part in ("weight", "bias")]
# The cause, the odd rank, and which ranks and parameters are replicas where not all are.
PARTING = {
    "calls_the_inner_module:2": ("not_reduced", None, {}),
    "replaces_a_weight_after_wrapping:2": ("not_reduced", None, {}),
    "leaves_norms_out_of_the_allreduce:2": ("not_reduced", None, {}),
    "group_leaves_ranks_out:4": ("not_reduced", None, {}),
    "never_wraps:2": ("not_reduced", None, {}),
    "clips_a_replicated_norm_on_one_rank:2": ("not_reduced", None, {"among": NORMS}),
    "updates_by_hand:2": ("weights", None, {}),
    "starts_from_different_seeds:4": ("weights", None, {"groups": [(0, 2), (1, 3)]}),
    "schedules_on_rank_0:3": ("weights", 0, {}),
    "flips_a_bit:3": ("weights", 1, {}),
}
LATE = "clips_a_replicated_norm_on_one_rank+start=12:2"
REPEATING = {
    "never_splits_a_stream:2": "same_batches",
    "samples_by_local_rank:4": "same_batches",
    "seeds_the_sampler_by_rank:2": "overlapping_samples",
    "shuffles_everything_on_each_rank:2": "overlapping_samples",
}
IDLE = {
    "checkpoints_without_an_input_gradient": ("no_gradient", "blocks"),
    "detaches_in_eval_mode": ("no_gradient", "stem"),
    "detaches:2": ("no_gradient", "stem"),
    "replaces_the_head_after_the_optimizer": ("not_in_optimizer", "head"),
}
WITH_FLAGS = "has_flags_for_samples", "has_flags_for_samples+rows=5000"
HEALTHY = [
    *("batch_norm:2", "lora:2", "no_sync:2", "unused_experts:2", "unused_experts+calls_all=1:2"),
    *("padding:3", "with_replacement:2", "one_made_up_batch:2", "shares_a_batch:2", "replicates_shards:4"),
    *("warms_up:2", "local_sgd:2", "local_sgd_by_hand:2", "own_heads:2", "joins:2", "master_weights"),
    *("closure:2", "takes_noise_first:2", *WITH_FLAGS),
]
PIECES = "weights", "optimizer", "schedule", "data"
RESUMES = ["saves:2", "resumes:2", *(f"resumes+{piece}=0:2" for piece in PIECES)]
SAVED_AT, STEPS = 20, 32


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    others = LATE, "never_sets_the_epoch:2", "never_zeroes", "zeroes_before_the_update", "schedule_runs_out:2"
    return SilentJobs(
        tmp_path_factory.mktemp("silent"), [*PARTING, *REPEATING, *IDLE, *others, *HEALTHY, *RESUMES]
    )


@pytest.mark.parametrize("job", PARTING)
def test_replicas_that_part_are_named_with_their_parameter_rank_and_steps(jobs, job):
    cause, rank, replicas = PARTING[job]
    step, parameters = jobs.first_parted(job, **replicas)
    found = jobs.fault(job)
    assert (found["id"], found["cause"], found["rank"]) == ("ranks_diverged", cause, rank)
    assert found["module"] in parameters and found["severity"] != "info"
    if step < 0:
        assert "already at step 0" in found["message"]
    else:
        first, last = re.search(r"since (?:step|one of steps) (\d+)(?: to (\d+))?", found["message"]).groups()
        assert found["step"] == int(first) <= step <= int(last or first)


def test_gradients_that_differ_only_because_weights_do_are_not_called_unreduced(jobs):
    found = jobs.fault(LATE)
    assert found["cause"] == "weights" and "reduced" not in found["message"]
    assert "--fingerprint 9:21" in found["advice"] and "blocks.1.norm.weight" in " ".join(found["evidence"])


def test_replicas_that_part_fail_a_check(jobs):
    ampscope("report", "--fail-on", "critical", jobs.database("calls_the_inner_module:2"), expect=1)


@pytest.mark.parametrize("job", REPEATING)
def test_repeated_data_is_named_with_its_share(jobs, job):
    found = jobs.fault(job)
    assert (found["id"], found["cause"], found["severity"]) == ("duplicate_data", REPEATING[job], "warning")
    share = float(re.search(r"([\d.]+)% of the throughput", found["message"])[1]) / 100
    assert share == pytest.approx(jobs.repeated_share(job), abs=0.03)


def test_epochs_in_one_order_are_named(jobs):
    indices = jobs.facts("never_sets_the_epoch:2")[0]["indices"]
    found = jobs.fault("never_sets_the_epoch:2")
    assert (found["cause"], found["step"]) == ("same_order", indices.index(indices[0], 1))
    assert "set_epoch" in found["advice"]


@pytest.mark.parametrize("job", IDLE)
def test_weights_that_do_not_train_are_named(jobs, job):
    found = jobs.fault(job)
    assert (found["id"], found["cause"], found["module"]) == ("not_training", *IDLE[job])
    listed = set(re.findall(r"[\w.]+\.(?:weight|bias)", " ".join(found["evidence"])))
    frozen = {"stem.weight", "stem.bias"} if job.startswith("checkpoints") else set()
    assert listed == jobs.unchanged(job) - frozen


def test_gradients_that_are_never_zeroed_are_named(jobs):
    assert jobs.fault("never_zeroes")["cause"] == "never_zeroed"


def test_gradients_that_are_zeroed_too_soon_are_named_though_the_weights_decay(jobs):
    found = jobs.fault("zeroes_before_the_update")
    assert (found["cause"], found["severity"]) == ("no_gradient", "warning") and "zero_grad()" in found[
        "advice"
    ]


@pytest.mark.parametrize("job", WITH_FLAGS)
def test_samples_that_could_be_guessed_have_no_digest_of_their_own(jobs, job):
    assert not jobs.rows(job, "SELECT * FROM sample_digest_records")
    assert jobs.rows(job, "SELECT count(DISTINCT data) FROM step_digest_records") == [(10,)]


def test_diff_pairs_a_resumed_run_by_the_jobs_steps(jobs):
    saved = jobs.database("saves:2")
    assert diff(saved, jobs.database("resumes:2"))["verdict"] == "identical"
    first = diff(saved, jobs.database("resumes+data=0:2"))["first"]
    assert (first["step"], first["what"]) == (SAVED_AT, "data")


def test_a_rate_of_zero_is_named_and_every_step_has_its_rate(jobs):
    rates = jobs.facts("schedule_runs_out:2")[0]["rates"]
    found = jobs.fault("schedule_runs_out:2")
    assert (found["cause"], found["step"]) == ("zero_learning_rate", rates.index(0))
    steps = [step for step in jobs.report("schedule_runs_out:2")["steps"] if step["rank"] == 0]
    assert [step["learning_rate"] for step in steps] == pytest.approx(rates)


@pytest.mark.parametrize("job", HEALTHY)
def test_a_healthy_job_has_no_such_finding(jobs, job):
    result = jobs.report(job)
    assert not faults_in(result) and "hook_failed" not in quality(result)
    assert result["correctness"]["follows_weights"]


def test_attempts_read_as_one_run_in_the_jobs_own_steps(jobs):
    result = report(jobs.database("saves:2"), jobs.database("resumes:2"))
    assert not faults_in(result) and result["correctness"]["resumed_at"] == SAVED_AT
    before, after = ([facts["losses"] for facts in jobs.facts(job)] for job in ("saves:2", "resumes:2"))
    own = [sum(ranks) / 2 for ranks in (*list(zip(*before))[:SAVED_AT], *zip(*after))]
    assert [each["step"] for each in result["losses"]] == list(range(STEPS))
    assert [each["loss"] for each in result["losses"]] == pytest.approx(own, rel=1e-4)


def test_a_resumed_recording_alone_has_the_jobs_own_steps(jobs):
    steps = [step for step in jobs.report("resumes:2")["steps"] if step["rank"] == 0]
    assert [step["job_step"] for step in steps] == list(range(SAVED_AT, STEPS))


@pytest.mark.parametrize("piece", PIECES)
def test_a_resume_is_named_for_the_piece_that_it_dropped(jobs, piece):
    (found,) = faults_in(report(jobs.database("saves:2"), jobs.database(f"resumes+{piece}=0:2")))
    assert (found["id"], found["cause"], found["job_step"]) == ("bad_resume", piece, SAVED_AT)


def test_on_a_gpu_the_same_is_found(tmp_path_factory):
    labels = ["flips_a_bit+at=5:3", "never_splits_a_stream:2", "never_zeroes"]
    on_gpu = SilentJobs(tmp_path_factory.mktemp("gpu"), labels, ["--fingerprint", "4:7"], device="cuda")
    assert [on_gpu.fault(job)["cause"] for job in labels] == ["weights", "same_batches", "never_zeroed"]
    assert (on_gpu.fault(labels[0])["rank"], on_gpu.fault(labels[0])["step"]) == (1, 5)
