"""`diff`, and `compare`'s warning about the loss, on logs that have only printed values."""

import json
import math
import random

import pytest
from support import ampscope, foreign, logs
from support.twins import diff

STEPS = 200


def loss_at(step, batches=0):
    return 2 + 3 * math.exp(-step / 50) + random.Random(1000 * batches + step).gauss(0, 0.015)


@pytest.fixture
def log(tmp_path):
    def write(name, loss=loss_at, steps=range(1, STEPS + 1), norm=1.0, seconds=2.0):
        rows = [
            logs.Row(step, loss(step), norm * (1 + math.sin(step) / 3), seconds + step % 3 / 100)
            for step in steps
        ]
        path = tmp_path / f"{name}.log"
        path.write_text("\n".join(logs.torchtitan(rows)) + "\n")
        return path

    return write


def test_equal_digits_are_not_called_identical(log):
    result = diff(log("a"), log("b", steps=range(1, 101)))
    assert (result["verdict"], result["first"]) == ("rounding", None)
    assert {row["what"]: row["steps"] for row in result["compared"]}["loss"] == 100
    assert any("is a log" in limit for limit in result["limits"])


def test_an_error_that_grows_bit_by_bit_is_rounding(log):
    def drifting(step):
        return loss_at(step) * (1 + 4e-5 * step * random.Random(step).uniform(-1, 1))

    assert diff(log("a"), log("b", drifting))["verdict"] == "rounding"


@pytest.mark.parametrize(
    ("loss", "step", "evidence"),
    [
        (lambda step: loss_at(step) * (1.01 if step >= 120 else 1), 120, "loss"),
        (lambda step: math.nan if step >= 70 else loss_at(step), 70, "loss"),
        (lambda step: loss_at(step) + max(0, step - 49) / 500, 50, "loss_gap"),
        (lambda step: loss_at(step, batches=1), 1, "loss_noise"),
    ],
)
def test_the_step_at_which_losses_part(log, loss, step, evidence):
    result = diff(log("a"), log("b", loss))
    assert result["verdict"] == "different" and result["beyond_rounding"]["evidence"] == evidence
    assert (result["first"]["step"], result["first"]["what"]) == (step, None)


def test_norms_in_a_constant_ratio_are_a_wrong_scale(log):
    result = diff(log("a"), log("b", norm=8))
    assert result["verdict"] == "different" and result["gradient_scale"] == pytest.approx(8, rel=1e-3)


def test_runs_with_nothing_in_common_get_no_verdict(log, tmp_path):
    assert "no step in common" in ampscope("diff", log("a"), log("b", steps=range(300, 340)), expect=2).stderr
    trace = tmp_path / "trace.json"
    trace.write_bytes(foreign.kineto(foreign.training(8), 0, world=1))
    assert "has no loss" in ampscope("diff", trace, trace, expect=2).stderr


@pytest.mark.parametrize("window", ["5", "3:3", "a:b", ""])
def test_a_bad_window_stops_record_before_the_job(tmp_path, window):
    done = ampscope("record", "--fingerprint", window, "--", "touch", "ran", cwd=tmp_path, expect=2)
    assert "--fingerprint" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("factor", "seconds", "warns"), [(1.2, 1, True), (1.005, 1, False), (1.2, 3, False)])
def test_compare_warns_when_the_faster_run_has_the_worse_loss(log, factor, seconds, warns):
    runs = log("a"), log("b", lambda step: factor * loss_at(step), seconds=seconds)
    for order in (runs, runs[::-1]):
        warnings = json.loads(ampscope("compare", "--format", "json", *order).stdout)["warnings"]
        messages = [each["message"] for each in warnings if each["id"] == "worse_loss"]
        assert [each.startswith(f"{runs[1]} is faster") for each in messages] == [True] * warns
        assert ("but has a worse loss" in " ".join(ampscope("compare", *order).stdout.split())) == warns
