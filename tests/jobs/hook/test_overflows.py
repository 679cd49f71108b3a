"""Faults planted in Python jobs, against where the report says that they are."""

import pytest
from support import ampscope, quality
from support.hook import AMP_FINDINGS, Launch, alarms

COMPARED = [
    "random_faults:2",
    "random_faults:3",
    "fault_in_compiled_region",
    "compiled_function",
    "plain:2",
    "faults_under_checkpoints",
    "compiled_whole:2",
]
FINDINGS = [
    *("collapse", "never_finite", "periodic", "probing", "disagreement:3", "scheduler", "guarded_scheduler"),
    *("wrong_parameters", "forgotten_step", "bad_batch:2"),
]


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    labels = [*COMPARED, "bad_batch:2", "known_layers", "collapse", "probing", "own_scaler", "fsdp:2"]
    return Launch(tmp_path_factory.mktemp("located"), labels, ["--locate-overflow"])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return Launch(tmp_path_factory.mktemp("recorded"), COMPARED + FINDINGS)


def places(overflows):
    return [{key: each[key] for key in ("step", "rank", "module", "pass", "value")} for each in overflows]


@pytest.mark.parametrize("loop", ["random_faults:2", "random_faults:3", "faults_under_checkpoints"])
def test_every_planted_overflow_is_located_and_none_is_invented(loop, located):
    result, faults = located.report(loop), located.facts(loop)[0]["faults"]
    overflows = result["amp"]["overflows"]
    assert len(faults) == 20 and places(overflows) == faults
    assert all(each["ranks"] == [each["rank"]] and each["before"][0]["largest"] > 0 for each in overflows)
    assert all(each["cause"] == "fault" for each in overflows if each["pass"] == "forward")
    assert all(each["cause"] == "fault" for each in overflows if each["value"] == "nan")
    assert "hook_failed" not in quality(result)


@pytest.mark.parametrize("loop", COMPARED)
def test_locating_changes_no_weight_and_no_graph(loop, located, recorded):
    for ours, theirs in zip(located.facts(loop), recorded.facts(loop)):
        assert {**ours, "pid": 0} == {**theirs, "pid": 0}


def test_a_compiled_region_is_named_as_a_whole(located):
    [overflow] = located.report("fault_in_compiled_region")["amp"]["overflows"]
    assert places([overflow]) == [{"step": 5, "rank": 0, "module": "2", "pass": "forward", "value": "inf"}]
    assert overflow["compiled"] and [each["module"] for each in overflow["before"]] == ["1", "0", "(input)"]


@pytest.mark.parametrize("loop", ["plain:2", "probing", "fsdp:2"])
def test_a_scale_that_is_merely_too_high_raises_no_alarm(loop, located):
    result = located.report(loop)
    overflows = result["amp"]["overflows"]
    assert [each["step"] for each in overflows] == located.facts(loop)[0]["skipped"]
    assert {(each["cause"], each["pass"], each["value"]) for each in overflows} == {
        ("scale", "backward", "inf")
    }
    assert result["amp"]["verdict"] == "healthy" and "incurable_overflow" not in alarms(result)


def test_a_bad_batch_in_bf16_names_its_rank_and_gets_no_advice_on_the_scale(located, recorded):
    result = located.report("bad_batch:2")
    first = {"step": 6, "rank": 1, "module": "(input)", "pass": "forward", "value": "nan"}
    assert places(result["amp"]["overflows"])[0] == first
    finding = alarms(result)["incurable_overflow"]
    assert (finding["severity"], finding["rank"]) == ("critical", 1) and "data" in finding["advice"]
    text = ampscope("report", located.database("bad_batch:2")).stdout
    assert "(input)" in text and text.count("critical:") == 1
    causes = [each["follows_from"] or each["id"] for each in result["findings"] if each["step"] == 6]
    assert len(causes) > 1 and len(set(causes)) == 1
    unlocated = alarms(recorded.report("bad_batch:2"))["scale_collapse"]
    assert unlocated["step"] == 6 and "ordinary values do not overflow" in unlocated["advice"]


def test_overflows_are_located_under_a_scaler_that_is_not_known(located):
    overflows = located.report("own_scaler")["amp"]["overflows"]
    assert [each["step"] for each in overflows] == located.facts("own_scaler")[0]["skipped"]
    assert {(each["outcome"], each["pass"]) for each in overflows} == {("unknown", "backward")}


def test_headroom_and_underflow_are_those_of_a_known_layer(located):
    [layer] = located.report("known_layers")["amp"]["layers"]
    assert layer == {
        **{"module": "0", "samples": 5, "largest_activation": 100, "activation_headroom": 655.04},
        **{"largest_gradient": 4, "gradient_headroom": 16376, "underflow_share": 1 / 3, "zero_share": 1 / 4},
        "dtype": "fp16",
    }


@pytest.mark.parametrize(
    ("loop", "expected"),
    [
        ("collapse", {"scale_collapse": 25, "incurable_overflow": 25}),
        ("never_finite", {"scale_collapse": 0, "incurable_overflow": 0, "never_updated": None}),
        ("periodic", {"periodic_skips": 15, "scale_unstable": None}),
        ("probing", {}),
        ("disagreement:3", {"skip_disagreement": 7}),
        ("guarded_scheduler", {}),
        ("wrong_parameters", {"never_updated": None}),
        ("forgotten_step", {"never_updated": None}),
    ],
)
def test_each_fault_gets_its_findings_and_no_other(loop, expected, recorded):
    found = alarms(recorded.report(loop))
    assert {name: found[name]["step"] for name in found.keys() & AMP_FINDINGS} == expected


def test_the_rank_that_disagrees_is_named(recorded):
    assert alarms(recorded.report("disagreement:3"))["skip_disagreement"]["rank"] == 2


def test_a_scheduler_that_advances_on_skips_is_told_from_one_that_does_not(recorded):
    def about_schedule(loop):
        return [each for each in recorded.report(loop)["findings"] if each["id"] == "scheduler_on_skips"]

    [finding] = about_schedule("scheduler")
    assert finding["step"] == 3 and "12 times, 2 of them" in finding["message"]
    assert not about_schedule("guarded_scheduler")
