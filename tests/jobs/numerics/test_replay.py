"""ampscope.replay(), with dropout and BatchNorm on two ranks."""

import pytest
from support import BUILD, quality
from support.learning import Learners

HIGH, ALONE, LIMITED, NAN = (
    f"replays+power={rest}:2" for rest in ("20", "20+alone=1", "20+limit=2", "4+nan=1")
)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Learners(tmp_path_factory.mktemp("replay"), [HIGH, ALONE, LIMITED, NAN])


def test_it_ends_with_the_weights_of_a_run_that_began_at_the_final_scale(jobs, tmp_path, monkeypatch):
    replayed = jobs.facts(HIGH)
    power = replayed[0]["power"]
    assert replayed[0]["attempts"] == [[0, attempt] for attempt in range(21 - power)] + [
        [step, 0] for step in range(1, 6)
    ]
    assert power < 18
    # Without `record`, too.
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "lib" / "ampscope" / "python"))
    settled = f"replays+power={power}:2"
    plain = Learners(tmp_path, [settled, HIGH], None)
    assert len(plain.facts(settled)[0]["attempts"]) == 6
    for label in (settled, HIGH):
        assert [each["weights"] for each in plain.facts(label)] == [each["weights"] for each in replayed]


def test_replays_show_as_the_trainers_do(jobs):
    result, replays = jobs.report(HIGH), 20 - jobs.facts(HIGH)[0]["power"]
    assert [result["amp"][key] for key in ("applied", "skipped", "replays")] == [6, 0, replays]
    assert [step["replays"] for step in result["steps"]] == [replays, 0, 0, 0, 0, 0] * 2
    assert result["amp"]["replay_ns"] > 0
    assert not quality(result).keys() & {"hook_failed", "step_end_guessed", "gradients_discarded"}


def test_ranks_replay_together_when_only_one_overflows(jobs):
    first, second = jobs.facts(ALONE)
    assert first["attempts"] == second["attempts"] and len(first["attempts"]) > 6


def test_past_the_limit_the_step_is_skipped(jobs):
    assert jobs.facts(LIMITED)[0]["attempts"][:4] == [[0, 0], [0, 1], [0, 2], [1, 0]]
    assert [jobs.report(LIMITED)["amp"][key] for key in ("skipped", "replays")] == [1, 2]


def test_a_loss_that_is_not_finite_is_not_replayed(jobs):
    assert [len(each["attempts"]) for each in jobs.facts(NAN)] == [6, 6]
    assert jobs.report(NAN)["amp"]["skipped"] == 1


def test_replays_and_saved_batches_work_on_the_null_device(tmp_path):
    bad = "regression+fault=nan+steps=36:2"
    jobs = Learners(tmp_path, [HIGH, bad], ["--save-bad-batch", tmp_path / "batches"], device="cuda")
    assert jobs.report(HIGH)["amp"]["replays"] == 20 - jobs.facts(HIGH)[0]["power"] > 0
    assert [(each["step"], each["rank"]) for each in jobs.report(bad)["saved_batches"]] == [(30, 1)]
