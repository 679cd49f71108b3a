import json
import random

import pytest
from support import ampscope
from support.simulated import write_trace


def run_of(folder, name, time, steps=60, **options):
    noise = random.Random(name)
    return write_trace(folder / name, [round(noise.gauss(time, time / 200)) for _ in range(steps)], **options)


def compare(*arguments):
    return json.loads(ampscope("compare", "--format", "json", *arguments).stdout)


def test_verdicts_places_and_where_the_difference_went(tmp_path):
    runs = [
        run_of(tmp_path, "base", 10_000),
        run_of(tmp_path, "same", 10_000),
        run_of(tmp_path, "slow-link", 12_000, comm=3000),
        run_of(tmp_path, "fast", 9000),
        run_of(tmp_path, "short", 10_000, steps=3),
    ]
    result = compare(*runs)
    assert [run["verdict"] for run in result["runs"]] == [
        "baseline",
        "same",
        "slower",
        "faster",
        "inconclusive",
    ]
    base, _, slow, fast, short = result["runs"]
    assert base["step_ns"] == pytest.approx(10e6, rel=0.005)
    assert slow["ratio_interval"][0] < 1.2 < slow["ratio_interval"][1]
    assert (fast["place"], slow["place"], short["ratio_interval"]) == (1, 5, None)
    assert slow["explanation"] == "exposed comm +2.00 ms, busbw 1.40 GB/s against 4.19 GB/s"
    assert {warning["id"] for warning in result["warnings"]} == {"single_run", "too_few_steps"}


def test_repeats_and_different_work(tmp_path):
    first = ",".join(str(run_of(tmp_path, f"a{i}", 10_000)) for i in range(3))
    second = ",".join(str(run_of(tmp_path, f"b{i}", 11_000, elements=1 << 21)) for i in range(3))
    result = compare(f"before={first}", f"after={second}")
    assert [(run["name"], run["repeats"]) for run in result["runs"]] == [("before", 3), ("after", 3)]
    assert [warning["id"] for warning in result["warnings"]] == ["different_work"]


def test_the_gate_fails_when_slower_and_when_it_cannot_judge(tmp_path):
    base, slow = run_of(tmp_path, "base", 10_000), run_of(tmp_path, "slow", 11_000)
    assert "takes 1.1" in ampscope("compare", base, slow, "--fail-on", "slower", expect=1).stderr
    ampscope("compare", base, slow, "--fail-on", "slower>15%")
    ampscope("compare", slow, base, "--fail-on", "slower")
    ampscope("compare", slow, base, "--fail-on", "different", expect=1)
    short = run_of(tmp_path, "short", 5000, steps=2)
    assert "cannot be judged" in ampscope("compare", base, short, "--fail-on", "slower", expect=1).stderr
    assert "is no check" in ampscope("compare", base, slow, "--fail-on", "slow", expect=2).stderr
    assert "cannot show" in ampscope("report", base, "--fail-on", "min_scale<128", expect=1).stderr
    ampscope("report", base, "--fail-on", "step>11ms,exposed_comm>20%")
    ampscope("compare", base, expect=2)
