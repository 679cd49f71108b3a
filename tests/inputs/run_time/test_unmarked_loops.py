"""Traces of loops that mark little, or in their own way. Each right answer follows from how it is built."""

import json

import pytest
from support import ampscope, quality, report
from support.foreign import GEMM, host, kernel, kineto, training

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


@pytest.mark.parametrize(
    ("name", "is_comm"),
    [
        ("void dpsk::ep::internode::dispatch<false, 8, true, 8>(int4*, float*)", True),
        ("void deep_ep::legacy::intranode::combine<__nv_bfloat16, 8, 768>(int4*)", True),
        ("void deep_ep::internode_ll::dispatch<true, false, 7168>(void*)", True),
        ("void deep_ep::elastic::hybrid_dispatch_impl<8, 2>(void*)", True),
        ("void hybrid_ep::combine_kernel<4, 8>(hybrid_ep::combine_kernel_param_t)", True),
        ("c10d::nvshmem_extension::allToAllV(void*, void*, long*, unsigned long, int)", True),
        ("c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)", True),
        ("void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)", False),
        ("void deep_ep::elastic::dispatch_copy_epilogue_impl<8>(void*)", False),
    ],
)
def test_the_kernels_that_move_tokens_between_gpus_are_communication(saved, name, is_comm):
    [lane] = report(saved(training(comm=name)))["lanes"]
    assert lane["comm_ns"] == (900_000 if is_comm else 0)


def test_a_product_in_fp16_that_sums_in_fp32_is_in_reduced_precision(saved):
    name = "void xmma_cudnn::gemm::kernel<implicit_gemm::fprop::Kernel_traits<Ampere_hmma_fp32_traits>>"
    events = [{**each, "name": name} if each["name"] == GEMM else each for each in training()]
    assert report(saved(events))["reduced_precision_share"] == 1
