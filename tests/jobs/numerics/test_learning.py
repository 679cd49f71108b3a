"""Loss, gradient norm and lost updates, against what each job counted itself."""

import pytest
from support import ampscope, quality
from support.learning import Learners

RATES = ("1e-5", "1e-4", "1e-3")
NORMS = ("regression+clip=1:2", "regression+clip=1+shard=1:2")
SAMPLED_NORMS = ("regression:2", "regression+shard=1:2", "regression+fused=1:2")
FAULTS = [f"regression+fault={fault}:2" for fault in ("spike", "nan", "rate")]
ROUNDING = [f"rounding+rate={rate}" for rate in RATES] + [
    f"rounding+rate=1e-5+kind={kind}" for kind in ("autocast", "stochastic")
]
SHARED = ("two_optimizers", "two_optimizers+calls=before", "two_optimizers+calls=after")
LANGUAGE = ("language+seed=1+bad=1:2", "language+seed=1:2")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Learners(
        tmp_path_factory.mktemp("learning"), [*NORMS, *SAMPLED_NORMS, *FAULTS, *ROUNDING, *LANGUAGE, *SHARED]
    )


def norms_of(jobs, label):
    steps = jobs.report(label)["steps"]
    return {
        step["step"]: step["gradient_norm"] for step in steps if step["rank"] == 1 and step["gradient_norm"]
    }


@pytest.mark.parametrize("label", NORMS)
def test_the_norm_and_its_clipping_come_from_the_jobs_own_call(jobs, label):
    truth = jobs.facts(label)[1]["norms"]
    assert norms_of(jobs, label) == pytest.approx(dict(enumerate(truth)), rel=1e-4)
    clipped = sum(norm > 0.4 for norm in truth) / len(truth)
    assert 0 < clipped < 1
    assert jobs.report(label)["amp"]["clipped_share"] == pytest.approx(clipped)


@pytest.mark.parametrize("label", SAMPLED_NORMS)
def test_without_clipping_the_norm_is_measured_on_sampled_steps(jobs, label):
    truth, result = jobs.facts(label)[1]["norms"], jobs.report(label)
    assert norms_of(jobs, label) == pytest.approx({step: truth[step] for step in (0, *range(3, 8))}, rel=1e-4)
    assert result["amp"]["clipped_share"] is None
    assert not result["spikes"] and "hook_failed" not in quality(result)


@pytest.mark.parametrize("label", SHARED)
def test_the_norm_is_of_all_weights_and_a_nan_that_the_job_skips_is_not_applied(jobs, label):
    result, truth = jobs.report(label), jobs.facts(label)[0]["norms"]
    assert [step["gradient_norm"] for step in result["steps"][3:8]] == pytest.approx(truth[3:8], rel=1e-4)
    assert len(result["steps"]) == 12 and not result["spikes"]
    assert result["amp"]["clipped_share"] == (1 if "calls" in label else None)


def test_a_bad_batch_is_named_in_a_language_model_and_its_noise_is_not(jobs):
    assert jobs.names_the_bad_batch(LANGUAGE[0])
    assert jobs.finding(LANGUAGE[1], "loss_spike") is None


def test_one_ranks_bad_batch_is_told_from_a_divergence(jobs):
    batch, rate = (jobs.finding(FAULTS[index], "loss_spike") for index in (0, 2))
    assert (batch["step"], batch["rank"], batch["cause"], batch["severity"]) == (
        30,
        1,
        "bad_batch",
        "warning",
    )
    assert "had recovered" in batch["message"]
    assert (rate["rank"], rate["cause"]) == (None, "divergence")
    assert 30 < rate["step"] < 40 and "learning rate" in rate["advice"]


def test_a_nan_that_is_applied_is_critical_without_a_scaler(jobs):
    found = jobs.finding(FAULTS[1], "loss_spike")
    assert (found["step"], found["rank"], found["severity"]) == (30, 1, "critical")
    assert jobs.report(FAULTS[1])["amp"]["verdict"] == "collapsed"
    ampscope("report", jobs.database(FAULTS[1]), "--fail-on", "loss_spike", expect=1)


def test_the_page_shows_the_mean_and_the_range_over_ranks(jobs):
    page = ampscope("report", jobs.database(NORMS[0]), "--format", "html").stdout
    # The loss is drawn in the overview too.
    assert page.count('"name":"mean"') == 3 and "highest" in page and "Gradient norm" in page
    assert "Learning rate" in page


@pytest.mark.parametrize("label", ROUNDING[:3])
def test_the_lost_share_is_that_of_a_count_over_all_weights(jobs, label):
    result, truth = jobs.report(label), jobs.facts(label)[0]["lost"]
    assert result["amp"]["lost_update_share"] == pytest.approx(truth, abs=0.03)
    assert (jobs.finding(label, "updates_lost")["severity"] == "warning") == (truth > 0.5)
    assert [each["module"] for each in result["lost_updates"]] == ["0", "1", "2", "5"]


@pytest.mark.parametrize("label", ROUNDING[3:])
def test_master_weights_and_stochastic_rounding_lose_nothing(jobs, label):
    assert jobs.report(label)["amp"]["lost_update_share"] is not None
    assert jobs.finding(label, "updates_lost") is None
