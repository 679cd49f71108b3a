"""Traces whose stalls are known."""

import pytest
from support import TRACES, report
from support.foreign import ALLREDUCE, GEMM, host, kernel, kineto


def report_on(folder):
    if not (TRACES.parent / folder).is_dir():
        pytest.skip(f"{folder} is absent")
    return report(TRACES.parent / folder)


def test_another_rank_stalls_in_each_step():
    result = report_on("cases/rotating-gc")
    stalls = result["findings"][0]
    assert (stalls["id"], stalls["severity"], stalls["ranks"]) == ("stalls", "warning", list(range(8)))
    assert stalls["cost_ns"] == pytest.approx(60e6, rel=0.01)
    assert len(result["slow_steps"]) == 10


def test_time_in_the_allocator_is_not_put_down_to_small_kernels():
    result = report_on("traces/kineto/mi300-allocator")
    [stalls] = result["findings"]
    assert (stalls["id"], stalls["cause"]) == ("stalls", "allocator")
    assert stalls["run_cost_ns"] == pytest.approx(3008e6, rel=0.02)
    assert result["module_source"] == "python_frames"


def test_warm_up_does_not_make_a_gpu_launch_bound():
    result = report_on("traces/kineto/mi300-rccl")
    assert "launch_bound" not in {each["id"] for each in result["findings"]}


def test_a_compiled_backward_pass_is_not_given_to_the_operator_before_it():
    modules = report_on("traces/kineto/h100-8-ranks-sharded")["modules"]
    assert max(modules, key=lambda each: each["backward_ns"])["module"] == "CompiledFunctionBackward"


def test_a_gpu_that_idles_with_work_queued_is_not_held_up_by_a_synchronisation(tmp_path):
    events = []
    for step in range(10):
        at = 10_000 * (step + 1)
        events += [
            host(f"ProfilerStep#{step}", at, 10_000),
            host("cudaLaunchKernel", at + 10, 5, "cuda_runtime", correlation=at),
            host("cudaLaunchKernel", at + 20, 5, "cuda_runtime", correlation=at + 1),
            host("cudaStreamSynchronize", at + 100, 9890, "cuda_runtime"),
            kernel(GEMM, at + 20, 3000, correlation=at),
            kernel(GEMM, at + 8020, 1960, correlation=at + 1),
        ]
    trace = tmp_path / "trace.json"
    trace.write_bytes(kineto(events))
    result = report(trace)
    assert result["findings"] == []
    assert result["unexplained"] == [{"what": "idle", "share": pytest.approx(0.5, abs=0.01)}]


def test_a_delay_that_ends_before_the_straggler_comes_is_no_stall(tmp_path):
    """Rank 3 computes for 40 ms of each 42. The others take 20 ms, and in turn 35, which holds nobody up."""
    for rank in range(4):
        events = []
        for step in range(12):
            at = 42_000 * (step + 1)
            compute = 40_000 if rank == 3 else 35_000 if rank == step % 3 else 20_000
            events += [
                host(f"ProfilerStep#{step}", at, 42_000),
                host("cudaLaunchKernel", at + 10, 5, "cuda_runtime", correlation=at),
                host("cudaLaunchKernel", at + 20, 5, "cuda_runtime", correlation=at + 1),
                kernel(GEMM, at + 20, compute, correlation=at),
                kernel(ALLREDUCE, at + 20 + compute, 41_970 - compute, stream=20, correlation=at + 1),
            ]
        (tmp_path / f"{rank}.json").write_bytes(kineto(events, rank, 4))
    result = report(tmp_path)
    assert [(each["id"], each["rank"]) for each in result["findings"]] == [("straggler", 3)]
    assert result["slow_steps"] == []
