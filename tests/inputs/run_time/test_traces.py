"""Traces whose stalls are known."""

import pytest
from support import TRACES, report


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
