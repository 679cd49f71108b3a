"""Training logs and nccl-tests output. The wording of each line is that of the program that prints it."""

import pytest
from support import ampscope, quality, report
from support.foreign import MIB, apex, kineto, megatron, nccl_tests, training

OTHER_LINES = "loss 1.0\n" * 20
SCALES = [32768, 16384, 8192, 8192, 4096]


def zero(scale):
    return "[INFO] [deepspeed] " + first_apex(scale).replace("Skipping", "Rank 0 Skipping")


def fairseq(scale):
    return f"INFO | NOTE: gradient overflow detected, ignoring gradient, setting loss scale to: {scale}\n"


def first_apex(scale):
    return f"OVERFLOW! Skipping step. Attempted loss scale: {2 * scale}, reducing to {scale}\n"


def progress(step, skipped):
    return f"[INFO] [logging.py:96:log_dist] [Rank 0] step={step}, skipped={skipped}, lr=[0.1], mom=[0.9]\n"


def updates(count, scale):
    return (
        f"INFO | train_inner | epoch 001: 5 / 9 loss=9.1, num_updates={count:g}, loss_scale={scale}, wall=3\n"
    )


@pytest.fixture
def check(save):
    def compare(text, **expected):
        amp = report(save(text))["amp"]
        assert {key: amp[key] for key in expected} == expected
        return amp

    return compare


@pytest.mark.parametrize("line", [apex, first_apex, fairseq])
@pytest.mark.parametrize("ranks", [1, 2, 8])
@pytest.mark.parametrize("prefix", ["", "[rank{}]: ", "{}: "])
@pytest.mark.parametrize("starts", [1, 2])
def test_an_overflow_counts_once_for_all_ranks_and_again_after_a_restart(check, line, ranks, prefix, starts):
    steps = ["".join(prefix.format(rank) + line(scale) for rank in range(ranks)) for scale in SCALES]
    job = "".join(steps[:3]) + OTHER_LINES + "".join(steps[3:])
    check(job * starts, skipped=5 * starts, min_scale=4096, final_scale=4096)


def test_ranks_that_run_their_lines_together(check):
    check("".join(apex(scale).strip() * 4 + "\n" * 4 for scale in SCALES[:3]), skipped=3)


def test_a_scale_that_keeps_coming_back_is_not_taken_for_other_ranks(check):
    check((apex(32768) + OTHER_LINES) * 6, skipped=6, verdict="healthy")
    check((apex(32768) * 4 + OTHER_LINES) * 6, skipped=6, verdict="healthy")


@pytest.mark.parametrize("ranks", [1, 4])
def test_several_scalers_are_judged_apart(check, ranks):
    lines = [
        apex(32768, 0),
        apex(32768, 1),
        *(apex(2.0**power, 1) for power in range(14, -3, -1)),
        apex(16384, 0),
    ]
    amp = check("".join(line * ranks for line in lines), skipped=20, verdict="collapsed", min_scale=0.25)
    assert [(each["skipped"], each["final_scale"], each["verdict"]) for each in amp["scalers"]] == [
        (2, 16384, "healthy"),
        (18, 0.25, "collapsed"),
    ]


def test_a_log_for_each_rank_counts_once(save, tmp_path):
    for rank in range(3):
        save("".join(map(apex, SCALES)), f"rank{rank}.log")
    assert report(tmp_path)["amp"]["skipped"] == 5


def test_deepspeed_zero_with_hysteresis(check):
    held = zero(32768).replace("reducing to 32768", "but hysteresis is 2. Reducing hysteresis to 1")
    text = held + zero(32768) + progress(10, 2) + zero(16384) + progress(20, 3)
    check(text, skipped=3, applied=17, initial_scale=65536, final_scale=16384)


def test_deepspeed_stuck_at_its_lowest_scale(check):
    check(zero(1).replace("scale: 2", "scale: 1") * 30, skipped=30, verdict="collapsed")


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize(
    "skip",
    [
        "[logging.py:96:log_dist] [Rank 0] Overflow detected. Skipping step. {}\n",
        "[unfused_optimizer.py:207:step] [deepspeed] fp16 dynamic loss scale overflow! Skipping step. {}\n",
        "",
    ],
    ids=["fused", "unfused", "quiet"],
)
def test_deepspeeds_fp16_optimizers(check, ranks, skip):
    text = ""
    for step, scale in [(0, 32768.0), (1, 16384.0), (700, 16384.0)]:
        text += f"[INFO] Grad overflow on iteration: {step}\n" * ranks
        text += f"[INFO] Reducing dynamic loss scale from {2 * scale} to {scale}\n" * ranks
        text += skip.format(f"Attempted loss scale: {2 * scale}, reducing to {scale}") * (
            1 if "Rank" in skip else ranks
        )
    amp = check(text, skipped=3, initial_scale=65536, final_scale=16384)
    assert [each["step"] for each in amp["overflows"]] == [0, 1, 700]


def test_a_resumed_deepspeed_job_leaves_out_the_skips_before_its_log(check):
    check(progress(5010, 40) + zero(512) + progress(5020, 41) + progress(5030, 41), skipped=1, applied=29)


def test_megatron_counts_each_interval(check):
    first = megatron(10, 2**20, 10) + megatron(20, 2**16, 4) + megatron(30, 2**16, 0) + megatron(40, 2**16, 0)
    check(first, skipped=14, applied=26, final_scale=2**16)
    check(first + megatron(30, 2**15, 1), skipped=15, applied=35, final_scale=2**15)
    check(megatron(5010, 4096, 0) + megatron(5020, 2048, 1), skipped=1, applied=19)
    check(
        "".join(f"{rank}: {line}\n" for line in first.splitlines() for rank in (6, 7)), skipped=14, applied=26
    )


def test_megatron_and_deepspeed_in_one_log_tell_of_the_same_steps(check):
    check(
        zero(2048) + progress(10, 1) + megatron(10, 2048, 1) + progress(20, 1) + megatron(20, 2048, 0),
        skipped=1,
        applied=19,
    )


def test_fairseq_counts_applied_updates(check):
    check(
        fairseq(64) + updates(100, 64) + fairseq(32) + updates(200, 32),
        skipped=2,
        applied=200,
        final_scale=32,
    )
    check(
        updates(999_800, 8) + updates(999_900, 8) + updates(1_000_000, 8) + updates(1_000_100, 8), applied=400
    )


def test_fairseqs_retries_are_replays(check):
    retry = "INFO | AMP: overflow detected, setting scale to to {}\n".format
    text = retry(64.0) + retry(32.0) + retry(16.0) + "INFO | AMP: skipping this batch.\n" + retry(8.0)
    check(text + updates(10, 8), skipped=1, replays=3, applied=10)


def rows(result):
    return [(row["op"], row["bytes"], row["ranks"], row["transfer_ns"]) for row in result["bandwidth"]]


def test_bus_bandwidth_uses_the_size_of_a_split_group(save):
    result = report(save(nccl_tests([(MIB, 100)], groups=(0, 1) * 4)))
    assert rows(result) == [("allreduce", MIB, 4, 100_000)]
    assert result["bandwidth"][0]["busbw_bytes_per_s"] == pytest.approx(1.5 * MIB / 100e-6)


def test_a_failed_test_leaves_nothing_to_the_next(save):
    text = nccl_tests([], groups=(0,) * 8, program="broadcast_perf") + nccl_tests([(MIB, 100)])
    assert rows(report(save(text))) == [("allreduce", MIB, 2, 100_000)]


def test_the_first_layout_is_in_milliseconds(save):
    text = "".join(f"#   Rank  {rank} on node device  {rank} [0x05] TITAN X\n" for rank in range(4))
    text += "#      bytes      N    type      op" + 2 * "     time  algbw  busbw      res" + "\n"
    text += "    8000000  2000000   float    sum" + 2 * "    2.000   4.00   6.00    0e+00" + "\n"
    assert rows(report(save(text))) == [("allreduce", 8_000_000, 4, 2_000_000)]


def test_cpu_time_is_not_transfer_time(save):
    text = nccl_tests([(10**6, 100)]).replace(" time", " cputime").replace("100.00", "7.00")
    result = report(save(text))
    assert rows(result) == [("allreduce", 10**6, 2, 100_000)]
    assert "time_from_bandwidth" in quality(result)


def test_a_cut_row_is_counted(save):
    result = report(save(nccl_tests()[:-12]))
    assert (rows(result), quality(result)["damaged_rows"]) == ([("allreduce", MIB, 2, 150_000)], 1)


@pytest.mark.parametrize(
    ("measured", "share"),
    [([(MIB, 150)], 0.5), ([(MIB // 2, 50), (2 * MIB, 125)], 0.25), ([(2 * MIB, 100)], None)],
    ids=["same size", "between sizes", "not covered"],
)
def test_baseline(save, measured, share):
    traces = [save(kineto(training(), rank, 2), f"{rank}.json") for rank in range(2)]
    result = report(*traces, "--baseline", save(nccl_tests(measured)))
    assert [row["baseline_share"] for row in result["bandwidth"]] == [pytest.approx(share)]
    assert ("outside_baseline" in quality(result)) == (share is None)


def test_a_baseline_without_bandwidth_is_refused(save):
    result = ampscope("report", save(kineto(training()), "trace"), "--baseline", save(apex(2)), expect=2)
    assert "holds no bandwidth" in result.stderr
