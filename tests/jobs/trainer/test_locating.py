"""--locate-overflow and --check in the trainer, against planted faults."""

import random

import pytest
from support import AMPSCOPE, report
from support.hook import alarms
from support.trainer import assert_identical, needs_trainer, part, train

pytestmark = needs_trainer


def recorded(folder, flags, ranks=1, locate=True):
    record = [
        AMPSCOPE,
        "record",
        "-f",
        "-o",
        folder / "run.db",
        *(["--locate-overflow"] if locate else []),
        "--",
    ]
    return train(flags, ranks, under=record)[0], report(folder / "run.db")


@pytest.mark.parametrize(
    ("ranks", "flags", "layers"),
    [
        (3, "--batch-norm --dropout 0.1 --accumulate 2", ["embed", "hidden0", "hidden1", "head"]),
        (
            2,
            "--model transformer --hidden 16 --opt-level O2 --allreduce flat",
            ["embed", "block0", "block1", "norm"],
        ),
    ],
)
def test_planted_overflows_are_located_and_the_weights_stay_the_same(tmp_path, ranks, flags, layers):
    choices = random.Random(ranks)
    faults = [
        (
            step,
            choices.randrange(ranks),
            choices.choice(layers),
            choices.choice(["forward", "backward"]),
            choices.choice(["inf", "nan"]),
        )
        for step in sorted(choices.sample(range(30), 10))
    ]
    flags += " --steps 30 --init-scale 4096"
    for fault in faults:
        flags += " --inject nonfinite:step={}:rank={}:layer={}:phase={}:value={}".format(*fault)
    weights, result = recorded(tmp_path, flags, ranks)
    overflows = result["amp"]["overflows"]
    assert [
        tuple(each[key] for key in ("step", "rank", "module", "pass", "value")) for each in overflows
    ] == faults
    assert all(each["cause"] == "fault" and each["ranks"] == [each["rank"]] for each in overflows)
    alone = train(flags, ranks)[0]
    assert_identical(part(weights, "weight"), part(alone, "weight"))
    # A planted NaN stays in BatchNorm's buffers.
    assert all(weights[name].tobytes() == array.tobytes() for name, array in alone.items())


def test_a_scale_that_is_too_high_is_no_fault_and_layers_are_measured(tmp_path):
    _, result = recorded(tmp_path, "--steps 9 --init-scale 16777216 --on-overflow replay", ranks=2)
    amp = result["amp"]
    assert len(amp["overflows"]) == amp["replays"] > 0
    assert {(each["cause"], each["pass"]) for each in amp["overflows"]} == {("scale", "backward")}
    assert "incurable_overflow" not in alarms(result)
    assert [(each["module"], each["samples"]) for each in amp["layers"]] == [
        (name, 10) for name in ("embed", "hidden0", "hidden1", "head")
    ]
    # The search stopped at the first scale that fits, so some layer is near the limit.
    assert 1 <= min(each["gradient_headroom"] for each in amp["layers"]) < 4


def test_in_bf16_the_first_fault_is_located_before_it_reaches_the_weights(tmp_path):
    _, result = recorded(
        tmp_path,
        "--steps 8 --dtype bf16 --loss-scale 1 --inject nonfinite:step=4:layer=hidden1:phase=forward",
    )
    finding = alarms(result)["incurable_overflow"]
    assert (finding["severity"], finding["step"]) == ("critical", 4)
    assert "hidden1" in finding["message"] and "ordinary values do not overflow" in finding["advice"]


def test_an_unknown_layer_is_refused():
    with pytest.raises(AssertionError, match=r"(?s)exit code 2.*the layers are embed hidden0 hidden1 head"):
        train("--inject nonfinite:layer=hidden9")


def test_the_first_step_at_which_ranks_differ_is_a_finding(tmp_path):
    flags = "--steps 8 --init-scale 128 --check"
    assert "ranks_diverged" not in alarms(recorded(tmp_path, flags, 2, locate=False)[1])
    record = [AMPSCOPE, "record", "-f", "-o", tmp_path / "run.db", "--"]
    train(flags + " --inject diverge:rank=1:step=5", 3, under=record, expect=1)
    finding = alarms(report(tmp_path / "run.db"))["ranks_diverged"]
    assert (finding["severity"], finding["step"], finding["rank"]) == ("critical", 5, 1)
