"""Pauses and batch sizes in logs, and what `compare` makes of them."""

import json

import pytest
from support import ampscope, logs, quality, report
from support.logs import BATCH, LENGTH, rows, text_of

SECOND = 10**9
SAVING = "saving checkpoint at iteration      50 to /ckpt in torch_dist format"
SAVED = "    save-checkpoint ................................: (21000.10, 22000.00)"
EVALUATED = "    evaluate .......................................: (21000.10, 22000.00)"


def parts(result):
    return {part["name"]: part["ns"] / SECOND for part in result["run_time"]["parts"] if part["ns"]}


def ratio(save, first, second):
    paths = save(text_of(first), "first.log"), save(text_of(second), "second.log")
    return json.loads(ampscope("compare", "--format", "json", *paths).stdout)["runs"][1]["cost_ratio"]


def megatron(between=(), pause=0, every=1, stamps=True, is_timed=False):
    """300 steps of 2 s, and a pause after each 50 but the last."""
    lines, clock = [], 0
    for row in rows(300 // every, every):
        paused = pause if row.step > every and (row.step - every) % 50 == 0 else 0
        clock += 2 * every + paused
        line = logs.megatron([row._replace(seconds=2 + is_timed * paused / every)])[1]
        lines += [*(between if paused else ()), f" [{logs.logger_time(clock)[:-4]}]" * stamps + line]
    return lines


@pytest.mark.parametrize("every", [1, 10])
@pytest.mark.parametrize(
    ("between", "options", "part"),
    [
        ([SAVING, SAVED], {}, "checkpoint"),
        ([SAVING], {}, "checkpoint"),
        ([SAVED], {"stamps": False}, "checkpoint"),
        ([SAVED], {"stamps": False, "is_timed": True}, "checkpoint"),
        ([SAVED], {"is_timed": True}, "checkpoint"),
        ([EVALUATED], {}, "evaluation"),
        ([], {}, "stalls"),
    ],
)
def test_megatrons_pauses(save, between, options, part, every):
    result = report(save(text_of(megatron(between, 22, every, **options))))
    assert parts(result) == pytest.approx({"training": 600, part: 110})
    assert [each["rank"] for each in result["findings"]] == [None]
    assert "logged_pause" not in json.dumps(result)


def test_the_wait_for_a_restart_is_no_pause(save):
    lines = megatron([" loading checkpoint from /ckpt at iteration 50"], 900)
    assert parts(report(save(text_of(lines)))) == {"training": 600}


def test_compare_counts_checkpoints(save):
    assert ratio(save, megatron(), megatron([SAVED], 22)) == pytest.approx(710 / 600, rel=0.01)


def test_pauses_are_kept_in_a_database(save, tmp_path):
    ampscope("import", save(text_of(megatron([SAVED], 22))), "-o", tmp_path / "run.db")
    assert parts(report(tmp_path / "run.db"))["checkpoint"] == 110


@pytest.mark.parametrize("every", [1, 10])
def test_the_trainers_evaluations(save, every):
    lines = []
    for row in rows(200 // every, every):
        drawn = logs.bar(row.step, 1000, 2 * row.step + 30 * ((row.step - 1) // 50))
        lines += [drawn, str(logs.trainer_entry(row)), drawn]
        if row.step % 50 == 0:
            lines.append(str({"eval_loss": 2.1, "eval_runtime": 30.0, "epoch": row.step / 1000}))
    result = report(save(text_of(lines)))
    assert parts(result)["evaluation"] == 90
    assert [each["cause"] for each in result["findings"]] == ["evaluation"]


@pytest.mark.parametrize("ranks", [1, 4])
def test_torchtitans_checkpoints(save, ranks):
    lines = logs.torchtitan(rows(30, 10, lambda step: 8.0 if step in (110, 210) else 2.0))
    saved = "INFO - Finished saving the checkpoint (or staging if async is enabled)in 60.00 seconds."
    for place in (21, 11):
        lines[place:place] = [saved] * ranks
    result = report(save(text_of(lines)))
    assert parts(result)["checkpoint"] == pytest.approx(120)
    assert [each["cause"] for each in result["findings"]] == ["checkpoint"]


def test_the_trainers_batch_comes_from_its_last_line(save):
    def log(batch, seconds, count=100):
        rates = {
            "train_runtime": 1000 * seconds,
            "train_samples_per_second": round(batch / seconds, 3),
            "train_steps_per_second": round(1 / seconds, 3),
        }
        return [*logs.trainer(rows(count, 10, lambda step: seconds)), str(rates)]

    assert ratio(save, log(32, 1), log(256, 2)) == pytest.approx(0.25)
    slow = report(save(text_of(log(256, 80, count=4))))
    assert slow["throughput"]["samples_per_s"] == pytest.approx(256 / 80)


def test_torchtitans_tokens_come_from_its_rate(save):
    lines = logs.torchtitan(rows())[1:]
    mesh = "[titan] - root - INFO - Building 2-D device mesh with ['dp_shard', 'tp'], [4, 2]"
    whole, one = report(save(text_of([mesh, *lines]))), report(save(text_of(lines)))
    assert whole["throughput"]["tokens_per_s"] == pytest.approx(BATCH * LENGTH / 2)
    assert one["throughput"]["tokens_per_s"] == pytest.approx(BATCH * LENGTH / 2 / 8)
    assert ("ranks_missing" in quality(whole), "ranks_missing" in quality(one)) == (False, True)
    assert ratio(save, lines, [line.replace("8,192", "16,384") for line in lines]) == pytest.approx(0.5)


@pytest.mark.parametrize("overhead", [0, 0.5])
@pytest.mark.parametrize("slow_from", [None, 251])
def test_a_growing_batch_is_no_slowdown(save, overhead, slow_from):
    lines = []
    for row in rows(290):
        size = min(4, 1 + row.step // 50)
        seconds = (overhead + size / 4) * (2 if slow_from and row.step >= slow_from else 1)
        line = logs.megatron([row._replace(seconds=seconds)])[1]
        lines.append(line.replace(f"size: {BATCH:5}", f"size: {BATCH * size:5}"))
    found = [(each["id"], each["step"]) for each in report(save(text_of(lines)))["findings"]]
    assert found == ([("slowdown", slow_from)] if slow_from else [])
