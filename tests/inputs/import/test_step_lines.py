"""Step lines of programs that have no code of their own in the reader, and TensorBoard's event files."""

import json
import math
import random
import struct

import pytest
from support import ampscope, logs, quality, report
from support.logs import NAN, logger_time, rows, text_of

SECOND = 10**9


def stamp(row):
    return logger_time(2 * row.step)


def in_epoch(row, first_epoch):
    epoch, batch = divmod(row.step - 1, 100)
    return epoch + first_epoch, batch + 1


FORMS = {
    "nanoGPT": lambda row: f"iter {row.step}: loss {row.loss:.4f}, time 2000.00ms, mfu 15.30%",
    "nanochat": lambda row: (
        f"step {row.step:05}/90000 (0.01%) | loss: {row.loss} | dt: 2000.00ms | tok/sec: 833,525"
    ),
    "timm": lambda row: (
        "Train: {} [{:4}/100 ( 4%)]".format(*in_epoch(row, 0))
        + f"  Loss: {row.loss} (6.94)  Time: 2.000s,  802.23/s  (1.402s,  730.39/s)"
        "  LR: 1.000e-03  Data: 0.010 (0.1)"
    ),
    "mmengine": lambda row: (
        "02/20 14:43:11 - mmengine - INFO - Epoch(train)   [{}][{:4}/100]".format(*in_epoch(row, 1))
        + f"  lr: 1.0e-01  eta: 6:12:01  time: 2.0000  data_time: 0.0003"
        f"  memory: 214  loss_cls: 9.1  loss: {row.loss}"
    ),
    "ms-swift": lambda row: str(
        {"loss": row.loss, "epoch": 0.1, "global_step/max_steps": f"{row.step}/9000"}
        | {"elapsed_time": f"{2 * row.step // 60}m {2 * row.step % 60}s", "train_speed(s/it)": 2.5}
    ),
    "OLMo": lambda row: (
        f"{stamp(row).replace(',', '.')}\thost-1:0\tolmo.train:908\tINFO\t[step={row.step}/9000,epoch=0]\n"
        f"    optim/total_grad_norm=1.2\n    train/CrossEntropyLoss={row.loss}\n"
        "    System/Peak GPU Memory (MB)=46,911"
    ),
    "detectron2": lambda row: (
        f"[05/17 10:00:00 d2.utils.events]:  eta: 1:00:00  iter: {row.step}"
        f"  total_loss: {row.loss}  loss_cls: 0.1    time: 2.0000  data_time: 0.0100"
    ),
    "a logger": lambda row: f"{stamp(row)} - INFO - Step {row.step} | Loss = {row.loss} | LR = 1e-4",
    "a logger and a tensor": lambda row: (
        f"[{stamp(row)}][__main__][INFO] - step={row.step} loss=tensor({row.loss})"
    ),
    "epochs": lambda row: (
        "{} | INFO | Epoch [{}/9], Step [{}/100], ".format(stamp(row), *in_epoch(row, 1))
        + f"Loss: {row.loss}"
    ),
    "a counter for each epoch": lambda row: f"{stamp(row)} INFO batch {in_epoch(row, 0)[1]} loss {row.loss}",
    "JSON": lambda row: json.dumps({"step": row.step, "train/loss": row.loss, "step_time": 2.0}),
    "a mean over ranks": lambda row: (
        f"{stamp(row)} - INFO - Step: {row.step} | Loss (Avg): {row.loss} | Reserved Memory 30.89 GB"
    ),
    "the step last": lambda row: json.dumps({"loss/train": row.loss, "step_time": 2.0, "step": row.step}),
    "an index": lambda row: f"[{stamp(row)}][INFO] - iteration index: {row.step}, batch loss: {row.loss}",
    "a clock": lambda row: f"step {row.step} loss {row.loss} time {2.0 * row.step}",
}


def losses(result):
    return {step["step"]: step["loss"] for step in result["steps"] if step["loss"] is not None}


def found(result):
    return [(each["id"], each["severity"]) for each in result["findings"]]


@pytest.mark.parametrize("prefix", ["", "[rank0]:", "(Trainer pid=41) ", "[pod/test-worker-0/main] "])
@pytest.mark.parametrize("form", FORMS)
def test_steps_losses_and_times(save, form, prefix):
    run = rows(40, 10)
    lines = [line for row in run for line in FORMS[form](row).split("\n")]
    lines.insert(len(lines) // 2, "validation step 200 loss 77.0")
    result = report(save(text_of(prefix + line for line in lines)))
    assert losses(result) == {row.step: row.loss for row in run}
    assert (result["step_ns"], result["amp"]["verdict"], found(result)) == (2 * SECOND, "healthy", [])


@pytest.mark.parametrize("form", FORMS)
def test_a_loss_that_stays_nan(save, form):
    run = [row._replace(loss=NAN) if row.step >= 330 else row for row in rows(40, 10)]
    assert report(save(text_of(map(FORMS[form], run))))["amp"]["verdict"] == "collapsed"


@pytest.mark.parametrize(
    "line",
    [
        "Namespace(max_steps=100, loss='ce', warmup_steps=10, loss_scale=4)",
        "    print(f'step {step} loss {loss:.3f}')",
        "Downloading shards: 100%|###| 2/2 [00:01<00:00, 1.10it/s]",
    ],
)
def test_other_lines_are_no_steps(save, line):
    assert "no line from a training job" in ampscope("report", save(line + "\n"), expect=2).stderr


def test_a_policys_loss_need_not_fall_and_its_norm_must_be_finite(save):
    noise = random.Random(1)

    def verdict(norm):
        lines = (
            f"step:{step} - actor/kl_loss:0.0 - actor/pg_loss:{noise.gauss(0, 0.02):.3f}"
            f" - actor/grad_norm:{norm} - timing_s/gen:19.7 - timing_s/step:40.0"
            for step in range(1, 41)
        )
        result = report(save(text_of(lines)))
        return result["step_ns"], result["amp"]["verdict"], result["amp"]["applied"]

    assert verdict(0.3) == (40 * SECOND, "healthy", 40)
    assert verdict(NAN) == (40 * SECOND, "collapsed", 0)


def test_running_means_do_not_spread_the_warm_up(save):
    own = [40.0] + [2.0] * 19
    nemo = logs.nemo(rows(20, seconds=lambda step: sum(own[max(0, step - 5) : step]) / min(step, 5)))
    megatron = logs.megatron(rows(20, seconds=lambda step: {1: 40.0, 2: 21.0}.get(step, 2.0)))
    for lines in (nemo, megatron):
        times = [step["duration_ns"] / SECOND for step in report(save(text_of(lines)))["steps"]]
        assert times == pytest.approx(own, abs=0.05)


def test_counters_that_cannot_be_true(save):
    lines = logs.megatron(rows())
    lines[10] = lines[10].replace("iteration       10", "iteration     1010")
    lines[20] = lines[20].replace("skipped iterations:   0", "skipped iterations: 4000")
    result = report(save(text_of(lines)))
    assert (found(result), result["amp"]["skipped"], result["step_count"]) == ([], 0, 40)
    assert quality(result)["log_counters_ignored"] == 2


def test_waits_for_data(save):
    noise = random.Random(1)
    times = [noise.uniform(1, 1.8) for _ in range(40)]
    lines = [
        f"iter {50 * at} loss {3 - at / 50} time {time:.3f} data_time {time - 0.3:.3f}"
        for at, time in enumerate(times)
    ]
    assert found(report(save(text_of(lines)))) == [("slow_input", "warning")]


def test_allocator_retries(save):
    lines = logs.torchtitan(rows(10))
    for step in range(10, 1, -1):
        lines.insert(step, f"WARNING - {2 * step - 2} CUDA memory allocation retries.")
    [finding] = report(save(text_of(lines)))["findings"]
    assert finding["cause"] == "allocator" and "retry 18 times in 9 steps" in finding["message"]


def test_recompiling_up_to_the_limit(save):
    lines, clock = [], 0
    for step in range(1, 301):
        clock += (1 if step <= 100 else 2) + 30 * (step in (20, 50, 80))
        lines.append(logs.bar(step, 300, clock))
        if step == 100:
            warning = "W0301 10:00:00.000000 7 convert_frame.py:964] [0/8] "
            lines.append(warning + "torch._dynamo hit config.recompile_limit (8)")
            lines.append(warning + "   function: 'forward' (/job/model.py:50)")
            lines.append(warning + "   last reason: 0/7: tensor 'x' size mismatch at index 1")
        if step % 10 == 0:
            lines += [str(logs.trainer_entry(logs.Row(step, 3 - step / 300))), logs.bar(step, 300, clock)]
    [finding] = report(save(text_of(lines)))["findings"]
    assert (finding["id"], finding["cause"], finding["step"]) == ("recompiles", "limit", 100)
    assert finding["source"] == {"file": "/job/model.py", "line": 50, "function": "forward"}
    assert "took 90.0 s" in finding["message"] and "size mismatch" in finding["evidence"][-1]


def test_an_evaluation_with_no_stated_length(save):
    lines = logs.torchtitan(rows(30, 10, lambda step: 8.0 if step in (110, 210) else 2.0))
    for place in (21, 11):
        lines.insert(
            place, f"INFO - validate step: {10 * place - 10}  loss:  9.0  memory: 1GiB(1%)  tps: 5,750"
        )
    [finding] = report(save(text_of(lines)))["findings"]
    assert (finding["cause"], finding["run_cost_ns"]) == ("evaluation", pytest.approx(120 * SECOND))


@pytest.mark.parametrize(
    ("words", "rate"),
    [
        ("learning rate: 2.000E-05", 2e-5),
        ("LR 1.000e-03", 1e-3),
        ("base_lr: 0.1  lr: 0.01", 0.01),
        ("lr=[2e-05, 1e-05]", 2e-5),
        ("critic/lr:1e-05 - actor/lr:np.float64(1e-06)", 1e-6),
        ("actor/lr(1e-4):0.010", None),
        ("lrm: 1.00", None),
    ],
)
def test_the_learning_rate(save, tmp_path, words, rate):
    path = save(text_of(f"step {row.step} | loss {row.loss} | time 2s | {words}" for row in rows(3, 2)))
    ampscope("import", path, "-o", tmp_path / "run.db")
    for source in (path, tmp_path / "run.db"):
        assert [step["learning_rate"] for step in report(source)["steps"]] == [None, rate] * 3


def test_steps_with_a_time_and_no_loss(save):
    lines = [f"step:{step}/90 train_time:{100_000 + 125 * step}ms step_avg:9.9ms" for step in range(1, 91)]
    result = report(save(text_of(lines)))
    assert (result["step_ns"], result["ending"]["state"]) == (SECOND / 8, "finished")
    assert (result["amp"]["verdict"], found(result)) == ("unknown", [])


def test_lines_for_whole_epochs_count_only_where_there_are_no_steps(save):
    def epochs(run):
        return [json.dumps({"train_loss": row.loss, "test_loss": 9.0, "epoch": row.step}) for row in run]

    result = report(save(text_of(epochs(rows()))))
    assert losses(result) == {row.step: row.loss for row in rows()}
    assert (result["step_ns"], quality(result)["log_steps_unnumbered"]) == (None, 40)
    broken = [row._replace(loss=NAN) if row.step > 30 else row for row in rows()]
    assert report(save(text_of(epochs(broken))))["amp"]["verdict"] == "collapsed"
    both = [*map(FORMS["nanoGPT"], rows(10, 100)), *epochs(rows())]
    assert losses(report(save(text_of(both)))) == {row.step: row.loss for row in rows(10, 100)}


def test_json_lines_that_end_with_the_history_keep_their_times(save):
    lines = [FORMS["ms-swift"](row).replace("'", '"') for row in rows(40, 10)]
    history = [{"loss": row.loss, "step": row.step} for row in rows(40, 10)] + [
        {"train_steps_per_second": 0.5}
    ]
    result = report(save(text_of([*lines, json.dumps({"global_step": 400, "log_history": history})])))
    assert (result["step_ns"], found(result)) == (2 * SECOND, [])


def test_one_loss_shows_no_trend(save):
    assert (
        "Findings: none, but the log has only one loss"
        in ampscope("report", save("epoch 1 loss 0.3\n")).stdout
    )


def test_the_time_of_one_slow_step_is_lost_once(save):
    lines = []
    for row in rows(40, 10):
        is_evaluated = row.step % 100 == 0 and row.step < 400
        lines += [f"step {row.step}: train loss {row.loss}, val loss {row.loss + 1}"] * is_evaluated
        lines.append(f"iter {row.step}: loss {row.loss}, time {2000 + 60_000 * is_evaluated}.00ms")
    [finding] = report(save(text_of(lines)))["findings"]
    assert (finding["cause"], finding["run_cost_ns"]) == ("evaluation", pytest.approx(180 * SECOND))


def mmengine(clock, step, seconds):
    return (
        f"{logger_time(clock)[:-4]} - mmengine - INFO - Iter(train) [{step}/200]"
        f"  eta: 0:{(200 - step) // 60:02}:{(200 - step) % 60:02}  time: {seconds}  loss: {3 - step / 100}"
    )


def test_a_moving_mean_already_holds_the_slow_steps(save):
    result = report(save(text_of(mmengine(step // 4 * 8, step, 2.0) for step in range(1, 201))))
    assert (result["ending"]["state"], found(result)) == ("finished", [])
    assert result["run_time"]["total_ns"] == pytest.approx(400 * SECOND, rel=0.02)


@pytest.mark.parametrize(
    ("between", "cause"),
    [
        (["Save checkpoint into /a"], "checkpoint"),
        (["Saving checkpoint at 100 iterations", "Iter(val) [100/515]  time: 0.6"], "evaluation"),
    ],
)
def test_pauses_in_other_words(save, between, cause):
    lines = [mmengine(2 * step + 90 * (step > 100), step, 2.0) for step in range(10, 201, 10)]
    [finding] = report(save(text_of(lines[:10] + between + lines[10:])))["findings"]
    assert (finding["cause"], finding["run_cost_ns"]) == (cause, pytest.approx(90 * SECOND))


@pytest.mark.parametrize(
    ("name", "cause"), [("timing_s/testing", "evaluation"), ("timing_s/save_checkpoint", "checkpoint")]
)
def test_a_pause_that_the_step_line_itself_states(save, name, cause):
    lines = [f"step:{step} - actor/pg_loss:0.01 - timing_s/step:20.000" for step in range(1, 21)]
    lines[9] = f"step:10 - actor/pg_loss:0.01 - {name}:200.000 - timing_s/step:220.000"
    [finding] = report(save(text_of(lines)))["findings"]
    assert (finding["cause"], finding["run_cost_ns"]) == (cause, pytest.approx(200 * SECOND))


@pytest.mark.parametrize(("title", "last"), [("Epoch 1/15", 40), ("Epoch 0/15", 40), ("Epoch 1", 140)])
def test_only_lightnings_bar_is_known_to_count_epochs_from_zero(save, title, last):
    lines = [f"{title}: {logs.bar(row.step, 100, 2 * row.step, f', loss={row.loss}')}" for row in rows()]
    assert report(save(text_of(lines)))["ending"]["step"] == last


def test_several_models_in_one_file_are_no_epochs(save):
    lines = [
        f"Step {step}/50 | Loss: {loss * (1 - step / 100):.3f} | Time: {milliseconds}ms"
        for loss, milliseconds in [(4, 100), (1, 100), (3, 350), (1, 100), (6, 350)]
        for step in range(10, 51, 10)
    ]
    result = report(save(text_of(lines)))
    assert [each["steps"] for each in result["attempts"]] == [50] * 4
    assert (found(result), result["ending"]["state"], result["amp"]["verdict"]) == ([], "finished", "healthy")


def test_a_comparison_names_the_retries_of_the_slower_run(save):
    slow = logs.torchtitan(rows(10, seconds=lambda step: 6.0))
    slow.insert(-1, "WARNING - 24 CUDA memory allocation retries.")
    paths = save(text_of(logs.torchtitan(rows(10))), "a.log"), save(text_of(slow), "b.log")
    text = " ".join(ampscope("compare", *paths).stdout.split())
    assert "3.000" in text and "b.log: The GPU's memory is so full" in text


def test_a_slow_divergence_begins_where_the_loss_leaves_its_best(save):
    noise = random.Random(1)
    run = [
        logs.Row(step, 3 + 7 * math.exp(-step / 15) + 3e-4 * max(0, step - 100) ** 2 + noise.gauss(0, 0.01))
        for step in range(1, 201)
    ]
    [finding] = report(save(text_of(logs.megatron(run))))["findings"]
    assert 95 <= finding["step"] <= 108


def test_a_spike_that_fades_is_over_when_its_level_is_back(save):
    noise = random.Random(1)

    def level(step):
        return 1 + (9 * math.exp((200 - step) / 60) if step >= 200 else 0)

    run = [logs.Row(step, level(step) + noise.gauss(0, 0.12)) for step in range(1, 701)]
    [spike] = report(save(text_of(logs.megatron(run))))["spikes"]
    assert spike["step"] == 200 and 1.05 < level(spike["recovered_at"]) < 1.3


def test_tcp_is_a_fault_only_where_there_is_rdma(save):
    edge = "a:1:2 [0] NCCL INFO Channel 00/0 : 3[3] -> 4[0] [send] via NET/Socket/0"
    unopened = "a:1:2 [0] transport/net_ib.cc:193 NCCL WARN NET/IB : Unable to open device mlx5_0"
    assert found(report(save(text_of([edge, *logs.megatron(rows())])))) == []
    [finding] = report(save(text_of([unopened, edge, *logs.megatron(rows())])))["findings"]
    assert (finding["id"], finding["cause"], finding["hosts"]) == ("network_setup", "sockets", ["a"])


def test_one_point_that_recovers_is_no_alarm_and_a_slow_divergence_is(save):
    point = [row._replace(loss=9.0) if row.step == 90 else row for row in rows(200)]
    assert found(report(save(text_of(logs.megatron(point))))) == [("loss_spike", "info")]
    noise = random.Random(1)
    slow = [
        logs.Row(step, 3 + 7 * math.exp(-step / 20) + max(0, step - 100) * 0.025 + noise.gauss(0, 0.03))
        for step in range(1, 201)
    ]
    assert found(report(save(text_of(logs.megatron(slow))))) == [("loss_spike", "critical")]


def test_a_low_loss_scale_that_trains(save):
    def verdict(lines_at_the_lowest, fall=0.05):
        lines = []
        for at, scale in enumerate([4, 2, 1, 0.5] + [0.25] * lines_at_the_lowest, 1):
            if at <= 5:
                lines.append(
                    f"NOTE: gradient overflow detected, ignoring gradient, setting loss scale to: {scale}"
                )
            lines.append(f"loss={9 - at * fall}, num_updates={50 * at}, gnorm=0.3, loss_scale={scale}")
        return report(save(text_of(lines)))["amp"]["verdict"]

    assert (verdict(1), verdict(60), verdict(60, fall=0)) == ("collapsed", "healthy", "collapsed")


def test_one_timed_line_gives_no_verdict(save):
    paths = [
        save(
            text_of(logs.torchtitan([logs.Row(1, 9.0), logs.Row(10, 6.0, seconds=seconds)])), f"{seconds}.log"
        )
        for seconds in (2.0, 2.2)
    ]
    run = json.loads(ampscope("compare", "--format", "json", *paths).stdout)["runs"][1]
    assert (run["ratio"], run["verdict"]) == (pytest.approx(1.1), "inconclusive")


def test_very_many_lines_are_merged_and_keep_a_spike(save):
    lines = (f"step {step} loss {9 if step == 150_001 else 2} dt 2" for step in range(1, 210_001))
    result = json.loads(
        ampscope("report", "--format", "json", "--steps", "149000:151000", save(text_of(lines))).stdout
    )
    assert (result["step_ns"], max(losses(result).values())) == (2 * SECOND, 9)
    assert quality(result)["log_lines_merged"] > 100_000


@pytest.mark.parametrize("as_tensor", [False, True])
def test_tensorboards_events(save, as_tensor):
    run = rows(40, 10)
    result = report(save(logs.tensorboard(run, as_tensor)))
    assert losses(result) == pytest.approx({row.step: row.loss for row in run})
    assert (result["step_ns"], result["amp"]["verdict"], found(result)) == (2 * SECOND, "healthy", [])


def test_damaged_events_are_left_out_with_a_note(save):
    whole = logs.tensorboard(rows())
    flipped = whole.replace(struct.pack("<f", 2.9), struct.pack("<f", 99.0))
    for content in (whole[:-9], flipped):
        result = report(save(content))
        assert "truncated_files" in quality(result) and max(losses(result).values()) == 3


def test_a_first_norm_that_overflows_is_no_collapse(save):
    first = logs.Row(1, 8.3, math.inf)
    assert found(report(save(text_of(logs.torchtitan([first]))))) == []
    assert report(save(text_of(logs.torchtitan([first._replace(norm=NAN)]))))["amp"]["verdict"] == "collapsed"
