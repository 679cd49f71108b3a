"""The replay on real and simulated traces. Its accuracy in time is for tests/benchmarks/bench_replay.py."""

import json
import re

import pytest
from support import TRACES, ampscope, report
from support.foreign import ALLREDUCE, GEMM, MIB, host, kernel, kineto
from support.simulated import write_ranks

needs_traces = pytest.mark.skipif(not TRACES.is_dir(), reason=f"no real traces in {TRACES}")
WITH_STEPS = ["bert-fp16-ddp", "dlrm-8-ranks", "h100-8-ranks-sharded", "megatron-tp8"]
WITH_STEPS += ["resnet50-ddp-unequal", "two-of-128-ranks"]


def predict(*arguments):
    return json.loads(ampscope("predict", "--format", "json", *arguments).stdout)


def path_by(result, key):
    times = {}
    for entry in result["critical_path"]:
        times[entry[key]] = times.get(entry[key], 0) + entry["ns"]
    return times


@needs_traces
@pytest.mark.parametrize(
    "trace", [*(f"kineto/{name}" for name in WITH_STEPS), "nsys/two-gpus-before", "nsys/two-gpus-after"]
)
def test_a_trace_of_several_ranks_replays(trace):
    assert abs(predict(TRACES / trace)["replay_error"]) < 0.03


@needs_traces
@pytest.mark.parametrize(("trace", "late"), [("h100-8-ranks-sharded", {1}), ("megatron-tp8", {0, 6})])
def test_the_critical_path_runs_through_the_late_ranks(trace, late):
    result = report(TRACES / "kineto" / trace)
    by_rank = path_by(result, "rank")
    assert sum(by_rank.values()) == result["step_ns"]
    assert set(sorted(by_rank, key=by_rank.get)[-len(late) :]) == late
    assert all(finding["predicted_gain_ns"] is not None for finding in result["findings"])


@needs_traces
def test_the_replay_holds_no_recorded_wait():
    """The ranks wait for 367 ms of 634, and the 84 transfers take 50 ms. A late host hides a few."""
    trace = TRACES / "kineto" / "megatron-tp8"
    assert 40e6 < path_by(report(trace), "category")["comm"] < 51e6
    assert predict(trace, "--no-straggler")["gain_ns"] > 300e6


@needs_traces
def test_a_phases_name_means_the_phase_though_kernels_hold_the_word():
    trace = TRACES / "kineto" / "resnet50-ddp-unequal"
    assert predict(trace, "--speed-up", "data=100")["predicted_step_ns"] == pytest.approx(599e6, rel=0.005)
    assert "2 phases" in " ".join(predict(trace, "--speed-up", "forward|backward=2")["assumptions"])
    assert "2 kernels" in " ".join(predict(trace, "--speed-up", "(data)=100")["assumptions"])


@needs_traces
def test_a_saving_leaves_out_what_the_baselines_link_saves():
    job = TRACES.parent / "cases" / "fsdp-no-overlap"
    link = ("--baseline", TRACES / "nccl-tests" / "h100-ring-nvls" / "g4_Ring.log")
    result = predict(job, *link)
    saved = result["predicted_step_ns"] - result["alternatives"][0]["predicted_step_ns"]
    assert saved == pytest.approx(2.9e6, rel=0.05)
    assert f"which saves {saved / 1e6:.2f} ms." in " ".join(ampscope("predict", job, *link).stdout.split())


@needs_traces
def test_the_gain_over_a_run_of_one_step_is_that_of_the_step():
    findings = report(TRACES / "kineto" / "dlrm-8-ranks")["findings"]
    late = [each for each in findings if each["id"] == "straggler"]
    # The latest rank's step is 12.396 ms, and that of the rank which waits longest 18.594 ms.
    assert late[0]["predicted_gain_ns"] == pytest.approx(18.594e6 - 12.396e6, rel=0.01)
    assert len(late) > 1
    assert sum(each["predicted_gain_ns"] for each in late) < 1.25 * late[0]["predicted_gain_ns"]
    assert all(each["predicted_run_gain_ns"] == each["predicted_gain_ns"] for each in findings)


def test_the_timeline_marks_the_path(tmp_path):
    write_ranks(tmp_path / "run", 2, [10_000] * 6)
    page = ampscope("report", tmp_path / "run", "--format", "html").stdout
    figure = json.loads(re.search(r'>(\{"type": ?"timeline".*?)</script>', page, re.DOTALL)[1])
    marks = [each for rank in figure["steps"][0]["ranks"] for each in rank["segments"] if each[0] == 5]
    assert sum(length for _, _, length, _ in marks) == 10_000_000


def test_what_cannot_be_asked_is_refused_with_the_way_out(tmp_path):
    run = tmp_path / "run"
    write_ranks(run, 2, [10_000] * 6)
    assert predict(run, "--speed-up", "^ge(m)+=3")["predicted_step_ns"] == pytest.approx(4e6, rel=0.001)
    for option, cause in [
        ("--speed-up gemm", "REGEX=FACTOR"),
        ("--speed-up gemm=0", "REGEX=FACTOR"),
        ("--speed-up gemm=nan", "REGEX=FACTOR"),
        ("--speed-up (=2", "not a regular expression"),
        ("--speed-up attention=2", "has no module"),
        ("--chunks 8", "not a pipeline"),
        ("--no-reshard", "does not all-gather parameters"),
    ]:
        assert cause in ampscope("predict", run, *option.split(), expect=2).stderr


def test_savings_add_up_to_no_more_than_the_communication_that_there_is(tmp_path):
    """Each step computes for 1 ms, and then waits 8 ms for its gradients in fp32, which bf16 would halve."""
    label = {"Collective name": "allreduce", "In msg nelems": 8 * MIB, "Group size": 2, "dtype": "Float"}
    events = []
    for step in range(8):
        at, first = 9000 * (step + 1), 10 * step + 1
        events += [host(f"ProfilerStep#{step}", at, 9000), host("backward", at + 5, 100)]
        events += [
            host("cudaLaunchKernel", at + 10 + n, 1, "cuda_runtime", correlation=first + n) for n in range(3)
        ]
        events += [kernel(GEMM, at + 20, 1000, correlation=first)]
        events += [
            kernel(ALLREDUCE, at + 4000 * n - 2980, 4000, 20, correlation=first + n, **label) for n in (1, 2)
        ]
    for rank in range(2):
        (tmp_path / f"{rank}.json").write_bytes(kineto(events, rank, world=2))
    findings = {each["id"]: each for each in report(tmp_path)["findings"]}
    assert findings["fp32_gradients"]["predicted_gain_ns"] == pytest.approx(4e6, rel=0.05)
    assert sum(each["predicted_gain_ns"] for each in findings.values()) == pytest.approx(8e6, rel=0.01)
    assert "On its own, it would save 8.00 ms" in findings["exposed_comm"]["advice"]


@needs_traces
def test_late_ranks_and_a_slow_host_together_leave_the_step_its_compute():
    result = report(TRACES / "kineto/dlrm-8-ranks")
    saved = sum(each["predicted_gain_ns"] for each in result["findings"])
    assert 0 < saved <= result["run_time"]["after_warm_up_ns"] - result["per_step"]["compute_ns"]["min"]
