"""What a log says beyond its skip counter: losses, norms, times, and how it ended."""

import json
import random

import pytest
from support import ampscope, logs, quality, report
from support.foreign import apex
from support.logs import BATCH, LENGTH, NAN, WRITERS, rows, text_of

SECOND = 10**9
WITH_NORMS = [logs.megatron, logs.fairseq, logs.trainer, logs.torchtitan]


@pytest.fixture
def read(save):
    return lambda lines: report(save(text_of(lines)))


def findings(result, name):
    return [each for each in result["findings"] if each["id"] == name]


def losses(result):
    return {step["step"]: step["loss"] for step in result["steps"] if step["loss"] is not None}


def changed(run, first, last=10**9, **values):
    return [row._replace(**values) if first <= row.step <= last else row for row in run]


@pytest.mark.parametrize("every", [1, 10])
@pytest.mark.parametrize("write", WRITERS)
def test_each_format_gives_its_steps_losses_and_times(read, write, every):
    run = rows(every=every)
    result = read(write(run))
    assert losses(result) == {row.step: row.loss for row in run}
    assert (result["step_ns"], result["amp"]["verdict"], result["findings"]) == (2 * SECOND, "healthy", [])
    assert result["step_source"] == "log"
    assert ("log_steps_averaged" in quality(result)) == (every > 1)


@pytest.mark.parametrize("write", [logs.megatron, logs.fairseq, logs.torchtitan])
def test_throughput(read, write):
    work = read(write(rows()))["throughput"]
    assert (work["tokens_per_s"], work["samples_per_s"]) == pytest.approx((BATCH * LENGTH / 2, BATCH / 2))


def test_mfu_comes_from_the_printed_tflops(save):
    work = report(save(text_of(logs.torchtitan(rows()))), "--peak-tflops", 2400)["throughput"]
    assert (work["mfu"], work["flops_per_step"]) == (pytest.approx(0.5), None)


@pytest.mark.parametrize("write", WRITERS)
def test_a_slowdown(read, write):
    [finding] = findings(read(write(rows(60, 10, lambda step: 3.0 if step > 300 else 2.0))), "slowdown")
    assert (finding["step"], finding["run_cost_ns"]) == (301, pytest.approx(300 * SECOND, rel=1e-4))


def test_one_slow_interval_is_a_stall_and_a_slow_first_one_is_warm_up(read):
    result = read(logs.megatron(rows(20, 50, lambda step: {50: 4.0, 500: 8.0}.get(step, 2.0))))
    parts = {part["name"]: part["ns"] for part in result["run_time"]["parts"]}
    assert (result["run_time"]["total_ns"], parts["stalls"]) == (2400 * SECOND, 300 * SECOND)
    assert [each["id"] for each in result["findings"]] == ["stalls"]


@pytest.mark.parametrize("write", WRITERS)
def test_a_spike(read, write):
    [finding] = findings(read(write(changed(rows(200), 150, 151, loss=9.5))), "loss_spike")
    assert finding["step"] == 150


def test_logs_can_be_compared(save):
    def log(seconds):
        return save(
            text_of(logs.megatron(rows(seconds=lambda step: seconds + step % 3 / 100))), f"{seconds}.log"
        )

    runs = json.loads(ampscope("compare", "--format", "json", log(2), log(3)).stdout)["runs"]
    assert runs[1]["ratio"] == pytest.approx(1.5, rel=0.01)


@pytest.mark.parametrize("write", WRITERS)
def test_a_loss_that_stays_nan(read, write):
    result = read(write(changed(rows(), 25, loss=NAN)))
    assert [(each["step"], each["severity"]) for each in findings(result, "scale_collapse")] == [
        (25, "critical")
    ]


@pytest.mark.parametrize("write", WITH_NORMS)
def test_a_norm_that_stays_nan_beside_a_finite_loss(read, write):
    assert read(write(changed(rows(every=10), 330, norm=NAN)))["amp"]["verdict"] == "collapsed"


def test_grad_scalers_first_skips_are_no_collapse(read):
    amp = read(logs.trainer(changed(rows(), 1, 3, norm=float("inf"))))["amp"]
    assert (amp["verdict"], amp["skipped"], amp["applied"]) == ("healthy", 3, 37)


def test_a_log_that_shows_few_steps_does_not_count_the_others_as_applied(read):
    amp = read(logs.trainer(rows(every=10)))["amp"]
    assert (amp["applied"], amp["unknown"]) == (40, 360)


def test_a_loss_that_drops_to_zero(read):
    [finding] = findings(read(logs.trainer(changed(rows(), 25, loss=0.0), norms=False)), "scale_collapse")
    assert finding["step"] == 25 and "exactly 0" in finding["message"]


def test_a_loss_that_is_rightly_zero(read):
    fitted = changed(changed(rows(), 20, loss=0.0001), 25, loss=0.0)
    assert read(logs.trainer(fitted, norms=False))["amp"]["verdict"] == "healthy"
    # As in GRPO.
    by_design = [row._replace(loss=0.0, norm=0.3 + row.step % 7 / 100) for row in rows()]
    assert read(logs.trainer(by_design))["amp"]["verdict"] == "healthy"


@pytest.mark.parametrize("norm", [1.0, 2**0.5])
def test_a_loss_of_zero_beside_deepspeeds_stand_in_for_a_norm(read, norm):
    [finding] = findings(read(logs.trainer(changed(rows(), 25, loss=0.0, norm=norm))), "scale_collapse")
    assert finding["step"] == 25


@pytest.mark.parametrize("first", [1, 20])
@pytest.mark.parametrize("write", [logs.trainer, logs.torchtitan, logs.fairseq])
def test_a_norm_of_zero_with_a_flat_loss_is_not_healthy(read, write, first):
    noise = random.Random(first)
    run = [
        row._replace(loss=round(noise.gauss(2.5, 0.05), 3), norm=0.0) if row.step >= first else row
        for row in rows(60)
    ]
    assert read(write(run))["amp"]["verdict"] == "unknown"
    assert read(write(changed(rows(60), first, norm=0.0)))["amp"]["verdict"] == "healthy"


@pytest.mark.parametrize(
    "loss_at",
    [lambda step: 10.4 - step * 1e-5, lambda step: 11 + min(step, 10) / 20 - step / 500],
    ids=["drifts", "rises and comes part of the way back"],
)
def test_a_smooth_loss_that_gets_nowhere_has_not_fallen(read, loss_at):
    lines = [f"step {step} | loss {loss_at(step):.6f}" for step in range(1, 101)]
    assert read(lines)["amp"]["verdict"] == "unknown"


@pytest.mark.parametrize("seconds", [11_050, 11_175])
def test_the_trainers_rounded_rate_does_not_shift_its_steps(read, seconds):
    lines = [str({"loss": 3 - step / 900, "epoch": round(step / 90, 2)}) for step in range(1, 901)]
    summary = {"train_runtime": seconds, "train_steps_per_second": round(900 / seconds, 3), "epoch": 10.0}
    assert list(losses(read([*lines, str(summary)]))) == list(range(1, 901))


def test_a_last_loss_just_below_the_first_has_not_fallen(read):
    assert (
        read(logs.nemo(changed(changed(rows(), 1, loss=2.3), 40, loss=2.29)))["amp"]["verdict"] == "unknown"
    )


@pytest.mark.parametrize(
    "line", ["{'eval_loss': %s, 'epoch': 1.0}", " validation loss at iteration 40 | lm loss value: %s | "]
)
def test_an_evaluation_loss_that_is_nan(read, save, line):
    lines = [*logs.trainer(rows()), line % "nan"]
    assert read(lines)["amp"]["verdict"] == "unknown"
    assert "last evaluation's loss is NaN" in ampscope("report", save(text_of(lines))).stdout
    assert read([*lines, line % "2.5"])["amp"]["verdict"] == "healthy"


ABORTS = [
    "[rank5]: RuntimeError: Rank 5, node a, device 5, iteration 41: Unexpected result nan (message='NaN')",
    "AssertionError: Rank 5: found NaN in local forward loss calculation. Device: 5, node: a",
    "RuntimeError: The total norm of order 2.0 for gradients from `parameters` is non-finite",
    "RuntimeError: Function 'MulBackward0' returned nan values in its 0th output.",
    "FloatingPointError: gradients are Nan/Inf",
    "FloatingPointError: Minimum loss scale reached (0.0001). Your loss is probably exploding.",
    "[rank2]: Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.",
]


@pytest.mark.parametrize("abort", ABORTS)
def test_a_job_that_gave_up(read, save, abort):
    lines = logs.megatron(rows())
    [finding] = findings(read([*lines, abort, abort]), "scale_collapse")
    assert finding["rank"] == (5 if "Rank 5" in abort else None)
    assert read([abort])["amp"]["verdict"] == "collapsed"
    assert read([*lines, abort, *logs.megatron(rows(80)[30:])])["amp"]["verdict"] == "unstable"
    assert report(save(text_of(lines), "job.out"), save(abort, "job.err"))["amp"]["verdict"] == "collapsed"


def test_an_abort_outside_the_window_does_not_count(save):
    path = save(text_of([*logs.megatron(rows()), ABORTS[0]]))
    assert report(path, "--steps", "5:20")["amp"]["verdict"] == "healthy"
    assert report(path, "--steps", "5:20")["step_count"] == 15
    assert report(path, "--last", 5)["amp"]["verdict"] == "collapsed"


def test_healthy_needs_evidence(read):
    counters = [f"[INFO] [Rank 0] step={step}, skipped=0, lr=[0.1]" for step in range(10, 500, 10)]
    assert read(counters)["amp"]["verdict"] == "unknown"
    assert read(logs.nemo(changed(rows(), 1, loss=7.0)))["amp"]["verdict"] == "unknown"


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("between", [1, 3])
def test_overflows_on_one_scale_with_few_lines_between(save, ranks, between):
    assert report(save((apex(1024) * ranks + "loss 1.0\n" * between) * 10))["amp"]["skipped"] == 10


def test_deepspeeds_skips_join_megatrons_values(read):
    lines = logs.megatron(rows(every=10))
    lines.insert(20, "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 8, reducing to 4")
    result = read(lines)
    assert (result["amp"]["skipped"], result["amp"]["applied"], len(losses(result))) == (1, 399, 40)


def test_the_trainers_state(save):
    run = changed(rows(every=5), 100, loss=0.0, norm=NAN)
    result = report(save(logs.trainer_state(run)))
    assert losses(result) == {row.step: row.loss for row in run}
    assert [each["step"] for each in findings(result, "scale_collapse")] == [100]
    assert {step["duration_ns"] for step in result["steps"]} == {None}
    assert "truncated_files" in quality(report(save(logs.trainer_state(run)[:-200])))


def test_the_trainers_lines_without_a_bar(read):
    run = rows(every=25)
    lines = logs.trainer(run, bars=False)
    assert quality(read(lines))["log_steps_unnumbered"] == 40
    summary = "{'train_runtime': '2000', 'train_steps_per_second': '0.5', 'train_loss': '2.8', 'epoch': '1'}"
    assert losses(read([*lines, summary])) == {row.step: row.loss for row in run}
    # Standard output was buffered, so its lines come after all the bars.
    bars = [logs.bar(step, 1000, 2 * step) for step in range(1, 1001)]
    assert losses(read([*bars, *lines, summary])) == {row.step: row.loss for row in run}


def test_a_resumed_jobs_logs_are_one_run(save):
    first = save(text_of(logs.megatron(rows(100))), "job-1.out")
    second = save(text_of(logs.megatron(changed(rows(120)[90:], 110, loss=NAN))), "job-2.out")
    result = report(second, first)
    # The 10 steps that were repeated took time twice.
    assert (result["run_time"]["total_ns"], quality(result)["log_lines_superseded"]) == (260 * SECOND, 10)
    assert result["amp"]["verdict"] == "collapsed"


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (changed(rows(149), 120, loss=NAN), rows(250)[100:], "unstable"),
        (rows(149), changed(rows(139)[100:], 120, loss=NAN), "collapsed"),
        (rows(149), changed(rows(60)[20:], 50, loss=NAN), "collapsed"),
        (changed(rows(199), 120, loss=NAN), rows(250), "unstable"),
    ],
)
def test_the_logs_of_two_starts_give_the_answer_of_one_file(read, save, first, second, verdict):
    first, second = logs.megatron(first), logs.megatron(second)
    apart = report(save(text_of(second), "slurm-100.out"), save(text_of(first), "slurm-99.out"))
    joined = read([*first, *second])
    assert apart["amp"]["verdict"] == verdict
    assert all(apart[key] == joined[key] for key in ("amp", "findings", "run_time"))


def test_a_line_for_very_many_steps_gives_only_its_own(read):
    assert quality(read(logs.megatron(rows(3, 20_000))))["log_steps_left_out"] == 3 * 19_999


def test_a_run_of_too_many_steps_is_sampled_evenly(save):
    lines = logs.megatron(rows(250, 8000, lambda step: 2.0 if step < 850_000 else 1.0))
    text = ampscope("report", save(text_of(line.replace("/    9000", "") for line in lines))).stdout
    assert "median 1.00 s" in text and "log_steps_left_out (1600000)" in text


def test_a_log_keeps_its_answer_in_a_database(save, tmp_path):
    path = save(text_of([*logs.megatron(rows(every=10)), ABORTS[1]]))
    ampscope("import", path, "-o", tmp_path / "run.db")
    direct, stored = report(path), report(tmp_path / "run.db")
    assert all(direct[key] == stored[key] for key in ("amp", "steps", "findings", "run_time", "throughput"))


@pytest.mark.parametrize(
    ("first", "last", "severity"), [(0.3, 0.8, "warning"), (0.3, 1.6, "critical"), (3.0, 0.8, "critical")]
)
def test_a_rise_that_undoes_no_progress_and_then_falls_is_not_critical(read, first, last, severity):
    def loss_at(index):
        return 0.3 + (first - 0.3) * 0.7**index if index < 30 else 1.6 + (last - 1.6) * (index - 30) / 170

    run = [row._replace(loss=loss_at(index)) for index, row in enumerate(rows(200, 1))]
    assert [each["severity"] for each in findings(read(logs.torchtitan(run)), "loss_spike")] == [severity]
