"""Why a job ran out of memory, and whether it fits once it follows the advice."""

import json

import pytest
from support.hook import alarms
from support.memory import CAUSES, HungryJobs, line_of, planted

# Each remedy, with a job that needs it. Those of one step die in their first, and the others in their second.
NEEDY = {
    "micro_batch": "plain+batch=128",
    "checkpointing": "plain+batch=128+keeps_logits=1",
    "shard_optimizer": "plain+width=512+blocks=5+batch=1+steps=3+mib=310:2",
    "fuse_optimizer": "plain+width=1024+blocks=4+batch=1+mib=720",
}
SECOND_STEP = "plain+width=1024+blocks=4+batch=16+mib=1100"
EVALUATION = "evaluation+blocks=1"
JOINING_EVALUATION = f"{EVALUATION}+joins=1"
EVALUATION_WITH_GRAPH = f"{EVALUATION}+with_graph=1"
CAUGHT_THEN_FATAL = "caught+blocks=2+fatal=3"
ROOMY = {"larger_batch": "plain+batch=16", "larger_varying_batch": "varying+batch=16+steps=30"}
PLANTED = {cause: planted(cause, seed=0) for cause in CAUSES}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    labels = {*PLANTED.values(), *NEEDY.values(), SECOND_STEP, EVALUATION, *ROOMY.values()}
    labels |= {CAUGHT_THEN_FATAL, JOINING_EVALUATION, EVALUATION_WITH_GRAPH}
    return HungryJobs(tmp_path_factory.mktemp("shortages") / "first", sorted(labels))


def shortage_of(jobs, label):
    return jobs.report(label)["memory"]["out_of_memory"]


def remedy_of(jobs, label, kind):
    [remedy] = [each for each in shortage_of(jobs, label)["remedies"] if each["remedy"] == kind]
    assert remedy["fits"], remedy
    return remedy


def with_option(label, option):
    name, colon, ranks = label.partition(":")
    return f"{name}+{option}{colon}{ranks}"


@pytest.fixture(scope="module")
def advised(jobs):
    """For each remedy, the peak that was predicted, and the label of the job that follows it."""
    cases = {}
    for kind, label in NEEDY.items():
        remedy = remedy_of(jobs, label, kind)
        option = f"batch={remedy['size']}+accumulate=2" if kind == "micro_batch" else f"{kind}=1"
        cases[kind] = remedy, with_option(label, option)
    cases["without_logits"] = cases["checkpointing"][0], "plain+batch=128+checkpointing=1"
    cases["some_blocks"] = remedy_of(jobs, SECOND_STEP, "checkpointing"), f"{SECOND_STEP}+some_blocks=1"
    limit = remedy_of(jobs, PLANTED["batch"], "batch_elements")
    cases["batch_elements"] = limit, with_option(PLANTED["batch"], f"steps=17+most_tokens={limit['size']}")
    joined = remedy_of(jobs, PLANTED["fragmentation"], "expandable_segments")
    cases["expandable_segments"] = joined, with_option(PLANTED["fragmentation"], "steps=17+expandable=1")
    for kind, label in ROOMY.items():
        spare = jobs.report(label)["memory"]
        larger = {"code": None, "peak_bytes": spare["largest_micro_batch_peak_bytes"]}
        cases[kind] = larger, f"{label}+batch={spare['largest_micro_batch']}"
    codes = {kind: remedy["code"] for kind, (remedy, _) in cases.items()}
    (jobs.folder.parent / "advice.json").write_text(json.dumps(codes))
    return cases, HungryJobs(jobs.folder.parent / "second", [label for _, label in cases.values()])


@pytest.mark.parametrize("cause", CAUSES)
def test_a_cause_is_named_with_its_rank_and_step(jobs, cause):
    label = PLANTED[cause]
    result = jobs.report(label)
    assert jobs.names_rightly(label), (jobs.facts(label), result["memory"]["out_of_memory"])
    assert (result["ending"]["state"], result["ending"]["cause"]) == ("failed", "gpu_memory")
    assert "memory_growth" not in alarms(result)
    assert result["memory"]["peak_bytes"] >= result["memory"]["out_of_memory"]["allocated_bytes"]
    is_about_the_batch = "micro-batch" in alarms(result)["rank_failed"]["advice"]
    assert not is_about_the_batch or cause in ("too_large", "batch", "fragmentation")


def test_a_leak_has_its_line_and_its_tensor(jobs):
    label = PLANTED["leak"]
    shortage = shortage_of(jobs, label)
    assert shortage["step"] - jobs.facts(label)[0]["planted"]["step"] < 10
    [kept] = shortage["kept"]
    assert kept["tensor"] == f"uint8 [{kept['bytes']}]"
    assert shortage["leak_bytes_per_step"] == pytest.approx(kept["bytes"], rel=0.02)
    assert alarms(jobs.report(label))["rank_failed"]["source"]["line"] == line_of("# The leak.")


def test_a_large_batch_is_given_against_the_usual_one(jobs):
    shortage = shortage_of(jobs, PLANTED["batch"])
    assert shortage["usual_batch_elements"] == 32 * 256 <= shortage["batch_elements"] / 4
    assert shortage["phase"] == "forward" and shortage["module"].startswith("blocks.")


def test_a_larger_batch_whose_error_was_caught_does_not_count_as_one_that_fitted(jobs):
    shortage = shortage_of(jobs, CAUGHT_THEN_FATAL)
    assert (shortage["cause"], shortage["batch_elements"]) == ("batch", 16 * 32 * 256)


def test_batches_of_many_sizes_are_left_more_room(jobs):
    steady, varying = (jobs.report(label)["memory"] for label in ROOMY.values())
    assert 0.75 < steady["largest_micro_batch_peak_bytes"] / steady["room_bytes"] <= 0.81
    assert 0.68 < varying["largest_micro_batch_peak_bytes"] / varying["room_bytes"] <= 0.73


def test_a_job_that_dies_in_its_first_forward_pass_has_its_framework_and_an_even_split(jobs):
    result = jobs.report(NEEDY["micro_batch"])
    assert result["framework"] == "none"
    assert "accumulate 2 times as many of 64" in alarms(result)["rank_failed"]["advice"]
    assert "use_cache = False" in alarms(result)["rank_failed"]["advice"]


@pytest.mark.parametrize(
    ("label", "shape"), [(EVALUATION, "fp32 [32, 256, 512]"), (JOINING_EVALUATION, ", 256, 512]")]
)
def test_an_evaluation_that_keeps_its_outputs_is_a_leak(jobs, label, shape):
    shortage = shortage_of(jobs, label)
    assert (shortage["cause"], shortage["phase"]) == ("leak", "evaluation")
    assert shape in alarms(jobs.report(label))["rank_failed"]["message"]


def test_an_evaluation_that_keeps_its_graphs_is_told_to_make_none(jobs):
    assert shortage_of(jobs, EVALUATION_WITH_GRAPH)["cause"] == "leak"
    assert "torch.no_grad()" in alarms(jobs.report(EVALUATION_WITH_GRAPH))["rank_failed"]["advice"]


@pytest.mark.parametrize("remedy", [*NEEDY, "some_blocks", "batch_elements", "expandable_segments", *ROOMY])
def test_following_the_advice_makes_the_job_fit_as_predicted(advised, remedy):
    cases, again = advised
    advice, label = cases[remedy]
    peaks = [facts.get("peak") for facts in again.facts(label)]
    assert all(peaks), again.errors[-3000:]
    print(remedy, f"{advice['peak_bytes'] / max(peaks) - 1:+.1%}")
    assert advice["peak_bytes"] == pytest.approx(max(peaks), rel=0.1)


def test_a_step_that_never_reached_its_loss_is_estimated_on_the_safe_side(advised):
    """Nothing shows whether the loop keeps its logits through the backward pass. This one does not."""
    cases, again = advised
    advice, label = cases["without_logits"]
    logits = 4 * 128 * 256 * 512
    assert again.facts(label)[0]["peak"] == pytest.approx(advice["peak_bytes"] - logits, rel=0.02)
