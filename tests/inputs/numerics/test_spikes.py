"""The rule for spikes, on seeded curves of known shape."""

import math
import random
import runpy

import pytest
from support import ROOT, logs, report

VECTORS = [
    pytest.param(*line.split("\t")[1:], id=line.split("\t")[0])
    for line in (ROOT / "tests/spike_vectors.tsv").read_text().splitlines()
    if not line.startswith("#")
]


def numbers_in(column):
    return [] if column == "-" else [float(word) for word in column.split()]


def spikes_of(tmp_path, losses):
    rows = [logs.Row(step, loss, 1.0) for step, loss in enumerate(losses, 1)]
    (tmp_path / "trainer_state.json").write_text(logs.trainer_state(rows))
    return [(each["step"], each["cause"]) for each in report(tmp_path)["spikes"]]


@pytest.mark.parametrize("steps", [60, 100, 800])
def test_a_small_loss_with_a_long_tail_has_none(tmp_path, steps):
    for seed in range(15):
        chance = random.Random(seed)
        assert not spikes_of(tmp_path, [0.05 * chance.lognormvariate(0, 1.5) for _ in range(steps)])


def test_a_penalty_that_grows_from_zero_has_none(tmp_path):
    assert not spikes_of(tmp_path, [0.0] + [1e-6 * 1.5 ** min(step, 23) for step in range(100)])


def test_an_early_outlier_is_one_and_hides_no_other(tmp_path):
    chance = random.Random(0)
    losses = [chance.gauss(0.5, 0.03) for _ in range(100)]
    losses[4], losses[59] = 7e5, 700
    assert spikes_of(tmp_path, losses) == [(5, "bad_batch"), (60, "bad_batch")]


def test_a_steady_climb_is_a_divergence(tmp_path):
    chance = random.Random(0)
    losses = [
        2 + 8 * math.exp(-step / 20) + max(0, step - 300) / 30 + chance.gauss(0, 0.1) for step in range(500)
    ]
    ((step, cause),) = spikes_of(tmp_path, losses)
    assert 290 < step < 340 and cause == "divergence"


@pytest.mark.parametrize(("in_report", "at_once", "losses"), VECTORS)
def test_the_report_and_the_hook_give_the_answers_of_the_shared_vectors(tmp_path, in_report, at_once, losses):
    assert [step for step, _ in spikes_of(tmp_path, numbers_in(losses))] == numbers_in(in_report)
    watch = runpy.run_path(ROOT / "tracer/hook/ampscope/numerics/loss_watch.py")["LossWatch"]()
    is_high = [False, *map(watch.stands_out, numbers_in(losses))]
    first_steps = [step for step in range(1, len(is_high)) if is_high[step] and not is_high[step - 1]]
    assert first_steps == numbers_in(at_once)
