"""--steps and --last, on every command that reads."""

import json

import pytest
from support import TEST_PROGRAMS, ampscope, quality, report
from support.foreign import apex, host, kernel, kineto, megatron, training
from support.simulated import write_ranks

# Steps 1 to 10 take 10 ms, and steps 11 to 20 take 20 ms.
STEP_TIMES = [10_000] * 10 + [20_000] * 10


@pytest.fixture
def run(tmp_path):
    write_ranks(tmp_path / "run", 2, STEP_TIMES)
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("flags", "steps"),
    [(("--steps", "3:8"), range(3, 8)), (("--steps", "15:"), range(15, 21)), (("--last", 4), range(17, 21))],
)
def test_a_report_has_those_steps_as_the_whole_run_has_them(run, flags, steps):
    part = report(run, *flags)
    assert part["steps"] == [step for step in report(run)["steps"] if step["step"] in steps]
    assert [row["count"] for row in part["bandwidth"]] == [len(steps)]
    assert quality(part)["steps_left_out"] == 2 * (20 - len(steps))


def test_import_keeps_only_those_steps_and_can_be_cut_again(run, tmp_path):
    ampscope("import", run, "--steps", "5:15", "-o", tmp_path / "part.db")
    assert report(tmp_path / "part.db")["steps"] == report(run, "--steps", "5:15")["steps"]
    assert report(tmp_path / "part.db", "--last", 3)["steps"] == report(run, "--steps", "12:15")["steps"]


def test_export_compare_and_predict_take_them(run, tmp_path):
    ampscope("export", run, "--last", 2, "-o", tmp_path / "timeline.json")
    names = {event["name"] for event in json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]}
    assert {name for name in names if name.startswith("step ")} == {"step 19", "step 20"}

    compared = json.loads(ampscope("compare", run, run, "--steps", ":11", "--format", "json").stdout)
    assert [each["step_ns"] for each in compared["runs"]] == [10_000_000] * 2
    predicted = json.loads(ampscope("predict", run, "--last", 8, "--format", "json").stdout)
    assert predicted["measured_step_ns"] == 20_000_000


def test_a_recording_keeps_each_steps_outcome_and_collectives(tmp_path):
    database = tmp_path / "run.db"
    ampscope("record", "-o", database, "--", TEST_PROGRAMS / "long_job", 30, 4)
    part = report(database, "--steps", "10:20")
    assert part["steps"] == report(database)["steps"][10:20]
    assert (part["amp"]["applied"], sum(row["count"] for row in part["bandwidth"])) == (10, 40)


def test_a_log_is_cut_by_its_step_numbers_or_says_that_it_has_none(tmp_path):
    (tmp_path / "megatron.log").write_text(
        "".join(megatron(step, 1024, int(step == 3)) for step in range(1, 9))
    )
    assert [report(tmp_path / "megatron.log", "--last", last)["amp"]["skipped"] for last in (5, 6)] == [0, 1]
    (tmp_path / "apex.log").write_text(apex(32768) + apex(16384))
    result = report(tmp_path / "apex.log", "--last", 1)
    assert (result["amp"]["skipped"], quality(result)["window_not_applied"]) == (2, 1)


def test_last_counts_a_logs_steps_and_not_its_lines(tmp_path):
    (tmp_path / "train.log").write_text("".join(megatron(step, 1024, 0) for step in range(10, 201, 10)))
    assert report(tmp_path / "train.log", "--last", 30)["amp"]["applied"] == 30


def test_a_step_that_the_profiler_cut_short_is_not_the_last(tmp_path):
    (tmp_path / "trace.json").write_bytes(kineto([*training(4), host("ProfilerStep#4", 5000, 10)]))
    whole, last = report(tmp_path / "trace.json"), report(tmp_path / "trace.json", "--last", 1)
    assert last["steps"] == whole["steps"][3:4]


def test_a_step_keeps_the_next_ones_work_that_runs_beside_it(tmp_path):
    """The GPU is behind, and a kernel on another stream overtakes it."""
    events = []
    for step in range(1, 5):
        at = 1000 * step
        events += [
            host(f"ProfilerStep#{step}", at, 1000),
            host("cudaLaunchKernel", at + 10, 5, "cuda_runtime", correlation=2 * step),
            host("cudaLaunchKernel", at + 20, 5, "cuda_runtime", correlation=2 * step + 1),
            kernel("prefetch", at + 50, 100, stream=9, correlation=2 * step),
            kernel("gemm", at + 1200, 300, correlation=2 * step + 1),
        ]
    (tmp_path / "trace.json").write_bytes(kineto(events))
    whole, part = report(tmp_path / "trace.json"), report(tmp_path / "trace.json", "--steps", "2:3")
    assert part["steps"] == whole["steps"][1:2] and part["steps"][0]["compute_ns"] == 400_000


def test_a_window_outside_the_run_is_refused(run):
    error = ampscope("report", run, "--steps", "50:60", expect=2).stderr
    assert "rank0.json" in error and "Choose from 1:21" in error
