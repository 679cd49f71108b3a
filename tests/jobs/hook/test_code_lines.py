"""Lost time is put down to the job's own lines."""

import json
import re

import pytest
from support import ampscope
from support.code_lines import compared, finding, marked, place_of
from support.hook import Launch

pytestmark = pytest.mark.alone


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    loops = (
        "baseline",
        "pure_python",
        "operator",
        "straggler:2",
        "stalls",
        "collectives:2",
        "forks",
        "held_gil",
    )
    return Launch(tmp_path_factory.mktemp("lines"), [f"lines_{each}" for each in loops])


def test_a_straggler_is_late_at_its_own_line(launch):
    late = finding(launch.report("lines_straggler:2"), "straggler")
    assert (late["rank"], place_of(late), late["source"]["function"]) == (1, marked("upload"), "upload")
    assert "called from train (slow_lines.py:" in late["message"]


def test_stalls_have_the_line_that_only_slow_steps_reach(launch):
    assert place_of(finding(launch.report("lines_stalls"), "stalls")) == marked("plot")


def test_collectives_of_no_known_purpose_have_their_caller(launch):
    exposed = finding(launch.report("lines_collectives:2"), "exposed_comm")
    assert place_of(exposed) == marked("share_scores")
    assert "4 times per step" in exposed["message"]


def test_compare_names_a_short_function_that_keeps_the_gil(launch):
    baseline, slower = launch.database("lines_baseline"), launch.database("lines_pure_python")
    run = compared(baseline, slower)
    assert place_of(run) == marked("count_words")
    assert run["source_change_ns"] == pytest.approx(4.5e6, rel=0.35)
    reverse = compared(slower, baseline)
    assert (place_of(reverse), reverse["source_change_ns"]) == (place_of(run), -run["source_change_ns"])


def test_a_long_operator_is_not_put_down_to_the_next_function(launch):
    source = compared(launch.database("lines_baseline"), launch.database("lines_operator"))["source"]
    assert source is None or source["function"] == "search"


def test_the_chart_of_step_times_marks_the_profiled_steps(launch, tmp_path):
    ampscope("report", launch.database("lines_baseline"), "-o", tmp_path / "report.html")
    figures = re.findall(
        r'<script type="application/json">(.*?)</script>', (tmp_path / "report.html").read_text(), re.S
    )
    (marks,) = [
        each for text in figures for each in json.loads(text).get("series", []) if each["name"] == "profiled"
    ]
    assert 0 < len(marks["points"]) < 10


def test_a_forked_child_has_the_jobs_switch_interval(launch):
    assert launch.facts("lines_forks")[0]["intervals_in_ms"] == [5]


def test_the_sampler_does_not_spin_while_a_hung_job_holds_the_gil(launch):
    assert launch.facts("lines_held_gil")[0]["intervals"] == [pytest.approx(0.005)]


def test_a_synchronisation_has_the_line_that_waits_and_its_module(tmp_path):
    result = Launch(tmp_path, ["lines_item"], device="cuda").report("lines_item")
    waits = finding(result, "synchronisation")
    assert (place_of(waits), waits["module"]) == (marked("item"), "N.1")
    assert "3 times per step" in waits["message"]


def test_stacks_are_sampled_only_in_windows(tmp_path):
    launch = Launch(tmp_path, ["lines_baseline"], flags=["--steps", "10:20"])
    steps = launch.rows(
        "lines_baseline",
        "SELECT DISTINCT step FROM merged_steps JOIN stack_sample_records USING (process_id) "
        "WHERE time_ns BETWEEN host_start_ns AND host_end_ns",
    )
    assert sorted(steps) == [(step,) for step in range(10, 20)]
