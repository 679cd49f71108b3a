"""Traces of loops that mark little, or in their own way. Each right answer follows from how it is built."""

import json

import pytest
from support import ampscope, quality, report
from support.foreign import GEMM, host, kernel, kineto

STEPS = "--step-range", r"step (\d+)"


def loop(waits, batch_bytes=1 << 20, extra=lambda at: [], with_gpu_work=None):
    """Each step waits for its batch between the ranges, copies it for 100 us, and computes for 5,000 us."""
    events, at = [], 1000
    for step, wait in enumerate(waits):
        at, first = at + wait, 2 * step + 1
        copy = {**kernel("Memcpy HtoD (Pinned -> Device)", at + 20, 100), "cat": "gpu_memcpy"}
        copy["args"].update(correlation=first, bytes=batch_bytes)
        events += [
            host(f"step {step}", at, 5200),
            host("data_to_gpu", at + 5, 15),
            host("cudaMemcpyAsync", at + 10, 5, "cuda_runtime", correlation=first),
            host("model", at + 30, 100),
            host("cudaLaunchKernel", at + 110, 5, "cuda_runtime", correlation=first + 1),
            host("cudaStreamSynchronize", at + 140, 4990, "cuda_runtime"),
            *extra(at),
        ]
        if step < (with_gpu_work or len(waits)):
            events += [copy, kernel(GEMM, at + 120, 5000, correlation=first + 1)]
        at += 5200
    return events


@pytest.fixture
def saved(tmp_path):
    def save(events):
        (tmp_path / "trace.json").write_bytes(kineto(events))
        return tmp_path / "trace.json"

    return save


def test_idle_time_that_ends_in_a_copy_of_a_batch_is_input(saved):
    result = report(saved(loop([10_000] * 12)), *STEPS)
    [finding] = result["findings"]
    assert finding["id"] == "slow_input" and finding["cost_ns"] == pytest.approx(10e6, rel=0.02)
    assert "input_guessed" in quality(result)


def test_a_copy_of_a_scalar_is_no_batch(saved):
    result = report(saved(loop([10_000] * 12, batch_bytes=4)), *STEPS)
    assert "slow_input" not in [each["id"] for each in result["findings"]]


def test_speeding_up_data_means_the_phase_and_no_range_of_a_like_name(saved):
    command = "predict", *STEPS, "--speed-up", "data=2", "--format", "json"
    predicted = json.loads(ampscope(*command, saved(loop([10_000] * 12))).stdout)
    assert predicted["predicted_step_ns"] == pytest.approx(10.2e6, rel=0.02)
    ampscope(*command, saved(loop([10_000] * 12, batch_bytes=4)), expect=2)


def test_waits_that_come_in_bursts_are_counted_once(saved):
    waits = [0, 8_000, 20_000, 60_000] * 10
    path = saved(loop(waits))
    result = report(path, *STEPS)
    cause, stalls = result["findings"]
    assert (cause["id"], stalls["id"], stalls["follows_from"]) == ("slow_input", "stalls", "slow_input")
    assert cause["predicted_gain_ns"] == pytest.approx(22e6, rel=0.08) and stalls["predicted_gain_ns"] is None
    assert ampscope("report", path, *STEPS, "--fail-on", "stalls", expect=1).stdout.count("warning:") == 1


def test_neither_a_loaders_threads_nor_numbered_steps_are_modules(saved):
    def others(at):
        return [{**host("[DALI] decode", at + 50, 5000), "tid": 101}, host(f"Batch_{at}", at + 1, 5000)]

    result = report(saved(loop([100] * 12, extra=others)), *STEPS)
    assert [(each["module"], each["forward_ns"]) for each in result["modules"]] == [("model", 5_000_000)]


def test_steps_after_the_gpus_last_record_are_left_out(saved):
    result = report(saved(loop([100] * 20, with_gpu_work=8)), *STEPS)
    assert result["per_step"]["compute_ns"]["min"] == 5_000_000
    assert [step["steady"] for step in result["steps"][8:]] == [False] * 12


def test_the_last_steps_are_the_last_that_have_the_gpus_records(saved):
    result = report(saved(loop([100] * 20, with_gpu_work=8)), *STEPS, "--last", "3")
    assert [(step["step"], step["compute_ns"]) for step in result["steps"]] == [
        (n, 5_000_000) for n in (5, 6, 7)
    ]


def test_what_a_loaders_thread_prefetches_does_not_lengthen_a_step(saved):
    def prefetch(at):
        """Every third step, a copy of a later batch ends 2 ms after the step's own work."""
        copy = {**kernel("Memcpy HtoD", at + 4000, 3120, stream=30, correlation=at), "cat": "gpu_memcpy"}
        launch = {**host("cudaMemcpyAsync", at + 3990, 5, "cuda_runtime", correlation=at), "tid": 101}
        return [launch, copy] if at // 5300 % 3 == 1 else []

    result = report(saved(loop([100] * 12, extra=prefetch)), *STEPS)
    assert {step["duration_ns"] for step in result["steps"][1:]} == {5_300_000}
    assert result["slow_steps"] == []


@pytest.mark.parametrize(
    "waits",
    [[0] * 15 + [10_000] * 25, [0] * 24 + [5_000, 5_000, 40_000, 5_000] * 4],
    ids=["in most steps", "in bursts, late in the run"],
)
def test_a_loader_that_falls_behind_is_one_finding(saved, waits):
    cause, *others = report(saved(loop(waits)), *STEPS)["findings"]
    assert (
        cause["id"] == "slow_input" and others and {each["follows_from"] for each in others} == {"slow_input"}
    )
    assert cause["predicted_run_gain_ns"] == pytest.approx(1000 * sum(waits), rel=0.05)


def test_products_in_fp32_are_ranked_by_what_they_would_save(saved):
    events = [
        {**each, "name": "volta_sgemm_128x64_nn"} if each["name"] == GEMM else each
        for each in loop([4500] * 12)
    ]
    trace = json.loads(kineto(events)) | {"deviceProperties": [{"id": 0, "name": "Tesla V100"}]}
    path = saved([])
    path.write_text(json.dumps(trace))
    first, second = report(path, *STEPS)["findings"]
    assert (first["id"], second["id"]) == ("slow_input", "fp32_matmul") and first["cost_ns"] < second[
        "cost_ns"
    ]
