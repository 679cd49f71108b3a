"""Loops of less plain shapes, against what is known of each by construction."""

import pytest
from support import TORCH_PYTHON, ampscope, quality
from support.hook import AMP_FINDINGS, CACHE_BYTECODE, Launch, alarms, rows

STEPS = 12
HEALTHY = ["optimizer_in_backward", "compiled_optimizer", "embedding", "sparse_embedding"]
HEALTHY += ["two_loaders", "unfrozen", "wholly_scripted", "gan_that_draws_samples"]
CALLED_OTHERWISE = ["with_a_call_of_its_own", "compiled_in_place"]
HEALTHY += CALLED_OTHERWISE
LOSSES = ["gradient_penalty", "last_micro_batch_in_closure", "sharpness_aware"]
# Backward passes in an update, and samples in a step.
SIZES = {
    "gan": (1, 8),
    "line_search": (1, 8),
    "micro_batches": (2, 16),
    "split_batches": (4, 8),
    "short_epochs": (4, 32),
}
DELICATE = ["selective_checkpoint", "swapped_weights"]
ORIGINS = {
    "frozen_encoder": (5, "1"),
    "dropped_batch": (7, "2"),
    "overflow_beside_a_mask": (5, "0"),
    "dataclass_result": (5, "1"),
    "scripted": (5, "1"),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    others = ["no_optimizer", "prefetching_thread", "scheduler_before_update", "sharpness_aware_by_hand"]
    return Launch(tmp_path_factory.mktemp("recorded"), [*HEALTHY, *LOSSES, *SIZES, *DELICATE, *others])


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    labels = [*DELICATE, *ORIGINS, "missing_values", "poles", "raw_features", "accumulation_with_sync:2"]
    return Launch(tmp_path_factory.mktemp("located"), labels, ["--locate-overflow"])


@pytest.mark.parametrize("loop", [*HEALTHY, *LOSSES, *SIZES, "prefetching_thread"])
def test_a_healthy_loop_has_its_steps_and_no_alarm(loop, recorded):
    result = recorded.report(loop)
    assert not alarms(result).keys() & AMP_FINDINGS
    assert [step["outcome"] for step in result["steps"]] == ["applied"] * STEPS
    assert not quality(result) and not result["open_ranges"]


@pytest.mark.parametrize("loop", [*LOSSES, "sharpness_aware_by_hand"])
def test_the_loss_is_that_whose_gradients_were_applied(loop, recorded):
    losses = [step["loss"] for step in recorded.report(loop)["steps"]]
    assert losses == pytest.approx(recorded.facts(loop)[0]["losses"])


@pytest.mark.parametrize("loop", SIZES)
def test_a_sample_counts_once_however_many_passes_it_serves(loop, recorded):
    config = recorded.report(loop)["config"]
    assert (int(config["accumulate"]), int(config["samples_per_step"])) == SIZES[loop]


def test_the_batch_is_that_of_the_same_model_in_every_step(recorded):
    query = "SELECT DISTINCT elements, flops FROM usage_records WHERE elements NOT NULL"
    [(elements, flops)] = recorded.rows("gan_that_draws_samples", query)
    forward = 2 * 16 * (16 * 32 + 32 * 32 + 32 * 4)
    assert elements == 2 * 8 * 16 and 2 * forward < flops < 3.1 * forward


@pytest.mark.parametrize("loop", CALLED_OTHERWISE)
def test_a_model_is_seen_once_however_it_is_called(loop, recorded):
    assert recorded.rows(loop, "SELECT samples FROM model_call_records") == [(8,)] * STEPS


def test_the_samples_of_two_loaders_are_not_guessed(recorded):
    assert "samples_per_step" not in recorded.report("two_loaders")["config"]


def test_a_loop_with_no_optimizer_is_told_how_to_mark_its_steps(recorded):
    result = recorded.report("no_optimizer")
    assert "steps_not_seen" in quality(result) and "never_updated" not in alarms(result)


def test_a_thread_that_fetches_ahead_is_no_wait_for_data(recorded):
    assert recorded.rows("prefetching_thread", "SELECT count(*) FROM ranges WHERE name = 'data'") == [(0,)]


def test_a_scheduler_between_the_scalers_step_and_update_belongs_to_that_step(recorded):
    findings = recorded.report("scheduler_before_update")["findings"]
    [finding] = [each for each in findings if each["id"] == "scheduler_on_skips"]
    assert finding["step"] == 3 and "12 times, 2 of them" in finding["message"]


@pytest.mark.parametrize("loop", DELICATE)
def test_locating_leaves_the_job_as_it_is(loop, located, recorded):
    assert located.facts(loop)[0]["weights"] == recorded.facts(loop)[0]["weights"]
    assert "hook_failed" not in quality(located.report(loop))


@pytest.mark.parametrize("loop", ORIGINS)
def test_an_overflow_is_located_among_values_that_did_no_harm(loop, located):
    [overflow] = located.report(loop)["amp"]["overflows"]
    assert [overflow[key] for key in ("step", "module", "pass", "value")] == [
        *ORIGINS[loop],
        "forward",
        "inf",
    ]


def test_missing_values_are_not_blamed_for_the_first_search(located):
    result = located.report("missing_values")
    assert {(each["cause"], each["pass"]) for each in result["amp"]["overflows"]} == {("scale", "backward")}
    assert not alarms(result).keys() & AMP_FINDINGS


def test_an_infinite_derivative_is_not_blamed_on_the_scale(located):
    overflows = located.report("poles")["amp"]["overflows"]
    assert [(each["step"], each["op"], each["value"], each["cause"]) for each in overflows] == [
        (step, f"{op}Backward0", "inf", "fault") for step, op in [(3, "Sqrt"), (5, "Acos"), (7, "Pow")]
    ]


def test_a_batch_that_fp16_cannot_hold_gets_advice_about_its_size(located):
    finding = alarms(located.report("raw_features"))["incurable_overflow"]
    assert "forward pass of module 0." in finding["message"]
    assert "Values up to 3e+06 reach module 0" in finding["advice"]


def test_a_rank_is_not_blamed_for_what_an_earlier_allreduce_brought(located):
    [overflow] = located.report("accumulation_with_sync:2")["amp"]["overflows"]
    assert (overflow["step"], overflow["ranks"], overflow["micro_batch"]) == (5, [1], 0)


def test_a_job_that_installs_the_hook_itself_is_hooked_once(tmp_path):
    job = (
        "import ampscope\nampscope.install()\nimport torch.distributed as d\n"
        "d.init_process_group('gloo', store=d.HashStore(), rank=0, world_size=1)\nd.barrier()"
    )
    env = {**CACHE_BYTECODE, "GLOO_SOCKET_IFNAME": "lo"}
    ampscope("record", "-o", tmp_path / "run.db", "--", TORCH_PYTHON, "-c", job, env=env)
    assert rows(tmp_path / "run.db", "SELECT count(*) FROM collective_call_records") == [(1,)]
