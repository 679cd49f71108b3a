"""Real jobs with planted faults. `make bench` holds the rates, and the times to 15%."""

import pytest
from support import ampscope, quality
from support.whole_runs import PAUSES, WholeRuns, parts_of, verdict_on

pytestmark = pytest.mark.alone

PAUSING = [
    "garbage:2",
    "checkpoints:2",
    "checkpoints+saver=distributed+steps=20:2",
    "evaluation:2",
    "evaluation+rank=0:2",
    "evaluation+switches=0+steps=30",
]
COMPARED = ["clean+steps=24:2", "evaluation+switches=0+steps=30", "recompiling", "teacher"]
OTHERS = [
    "slowdown:2",
    "slow_module:2",
    "slow_module+rank=1:2",
    "lengths:2",
    "lengths+fixed=1+steps=16:2",
    "leak",
    "averaged_copy",
    "many_weights",
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return WholeRuns(tmp_path_factory.mktemp("runs"), sorted({*PAUSING, *COMPARED, *OTHERS}))


def findings(result, name):
    return [each for each in result["findings"] if each["id"] == name]


@pytest.mark.parametrize("label", PAUSING)
def test_a_pause_is_named_with_its_steps_and_ranks(runs, label):
    result, (finding, ratio) = runs.report(label), verdict_on(runs, label)
    assert finding and ratio == pytest.approx(1, rel=0.35)
    cause = PAUSES[label.split("+")[0].split(":")[0]]
    slow = {step["step"]: step["rank"] for step in result["slow_steps"] if step["cause"] == cause}
    places = dict(runs.facts(label)[0]["places"])
    assert slow.keys() <= places.keys() and len(slow) >= len(places) / 2
    assert all(places[step] in (None, rank) for step, rank in slow.items())
    assert sum(parts_of(result).values()) == result["run_time"]["total_ns"]
    assert "hook_failed" not in quality(result)


def test_evaluation_is_no_forward_pass(runs):
    query = "SELECT count(*) FROM ranges WHERE name = 'forward'"
    assert runs.rows("evaluation:2", query) == [(2 * 60,)]


def test_passes_without_gradients_in_every_step_are_training(runs):
    assert parts_of(runs.report("teacher"))["evaluation"] == 0


def test_an_averaged_copy_and_its_metrics_are_evaluation(runs):
    [own] = runs.facts("averaged_copy")
    assert parts_of(runs.report("averaged_copy"))["evaluation"] / 1e9 == pytest.approx(
        own["seconds"], rel=0.35
    )


def test_a_rank_with_larger_batches_is_late_for_that_reason(runs):
    [late] = findings(runs.report("lengths+fixed=1+steps=16:2"), "straggler")
    assert (late["rank"], late["cause"], late["predicted_gain_ns"]) == (1, "uneven_batches", None)


def test_a_slowdown_has_its_rank_and_phase(runs):
    finding, ratio = verdict_on(runs, "slowdown:2")
    assert (finding["ranks"], finding["phase"]) == ([runs.facts("slowdown:2")[0]["rank"]], "forward")
    assert ratio == pytest.approx(1, rel=0.35)


def test_a_slow_module_is_named_on_one_screen(runs):
    finding, ratio = verdict_on(runs, "slow_module:2")
    assert ratio == pytest.approx(1, rel=0.35)
    text = ampscope("report", runs.database("slow_module:2")).stdout
    assert f"(excluding children) in {finding['module']} " in " ".join(text.split())
    assert "Overflows" not in text and "Inf and NaN" not in text and len(text.splitlines()) <= 50


def test_a_straggler_has_its_module(runs):
    label = "slow_module+rank=1:2"
    [late] = findings(runs.report(label), "straggler")
    assert (late["rank"], late["module"]) == (1, runs.facts(label)[0]["module"])


def test_modules_have_both_passes_and_sampled_steps_are_left_out(runs):
    result = runs.report("clean+steps=24:2")
    modules = {each["module"]: each for each in result["modules"]}
    for name in ("embedding", "layers.3.mlp.up", "head"):
        assert modules[name]["forward_ns"] > 0 and modules[name]["backward_ns"] > 0
    for key in ("forward_ns", "backward_ns"):
        blocks = sum(modules[f"layers.{block}"][key] for block in range(4))
        assert modules["layers"][key] == pytest.approx(blocks, abs=10)
    assert {step["step"] for step in result["steps"] if not step["steady"]} >= {0, 1, 2, 9, 20}


def test_very_many_gradients_are_marked_in_one_step_only(runs):
    assert runs.rows("many_weights", "SELECT step, count(*) FROM gradient_records GROUP BY 1") == [(3, 1200)]


def test_tokens_and_padding_are_those_of_the_batches(runs):
    work = runs.report("clean+steps=24:2")["throughput"]
    assert (work["tokens_per_step"], work["padding_share"], work["mfu"]) == (2 * 8 * 48, 0.25, None)
    assert work["tokens_per_s"] == pytest.approx(48 * work["samples_per_s"])


def test_uneven_lengths_are_the_cause_of_their_stalls(runs):
    assert findings(runs.report("lengths:2"), "stalls")[0]["cause"] == "uneven_batches"


def test_a_leak_has_its_rate(runs):
    result = runs.report("leak")
    peaks = [step["peak_memory_bytes"] for step in result["steps"]]
    assert (peaks[-1] - peaks[9]) / 30 == pytest.approx(4 << 20, rel=0.25)
    assert findings(result, "memory_growth")


def test_compiling_again_is_named_and_the_graph_left_alone(runs):
    result = runs.report("recompiling")
    assert sorted(step["step"] for step in result["slow_steps"] if step["cause"] == "compilation") == [12, 24]
    assert [each["module"] for each in result["modules"] if each["module"] != "(no module)"] == ["Model"]
    tokens = result["throughput"]["tokens_per_step"]
    assert result["throughput"]["flops_per_step"] == pytest.approx(6 * tokens * (4 * 8 * 96 * 96 + 96 * 200))


def test_the_weights_are_those_of_an_unrecorded_run(runs, tmp_path):
    alone = WholeRuns(tmp_path, COMPARED, flags=None)
    for label in COMPARED:
        assert [own["weights"] for own in runs.facts(label)] == [own["weights"] for own in alone.facts(label)]


def test_counting_flops_gives_way_to_the_job(tmp_path):
    labels = ["own_profiler", "strict_warnings", "jagged"]
    runs = WholeRuns(tmp_path, labels)
    assert runs.facts("own_profiler")[0]["events"] > 0 and "Exception" not in runs.errors
    assert [bool(runs.report(label)["throughput"]["flops_per_step"]) for label in labels] == [
        False,
        True,
        False,
    ]
    assert not any("hook_failed" in quality(runs.report(label)) for label in labels)
    assert "flops_not_counted" in quality(runs.report("jagged"))


def test_on_the_null_device(tmp_path):
    labels = ["leak+steps=30", "evaluation+steps=12:2", "observed"]
    runs = WholeRuns(tmp_path, labels, device="cuda")
    leak, evaluation, _ = map(runs.report, labels)
    assert runs.facts("observed")[0]["waits"] == 0
    assert "by 4.00 MiB per step" in findings(leak, "memory_growth")[0]["message"]
    assert {step["allocator_retries"] for step in leak["steps"]} == {0}
    assert leak["throughput"]["padding_share"] == 0.25
    assert leak["throughput"]["flops_per_step"] == 6 * 8 * 48 * (4 * 8 * 96 * 96 + 96 * 200)
    assert all(each["backward_ns"] > 0 for each in leak["modules"])
    assert parts_of(evaluation)["evaluation"] > 0 and "hook_failed" not in quality(evaluation)
