import json
import random
import re
from statistics import geometric_mean

import pytest
from support import TRACES, ampscope, logs
from support.foreign import kernel, kineto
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
    assert slow["explanation"] == "exposed comm +2.00 ms, busbw 1.40 GB/s vs 4.19 GB/s"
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
    assert "is not a valid check" in ampscope("compare", base, slow, "--fail-on", "slow", expect=2).stderr
    assert "cannot show" in ampscope("report", base, "--fail-on", "min_scale<128", expect=1).stderr
    ampscope("report", base, "--fail-on", "step>11ms,exposed_comm>20%")
    ampscope("compare", base, expect=2)


def test_the_verdict_and_the_gate_follow_the_cost(tmp_path):
    base = write_trace(tmp_path / "base", [10_000] * 61)
    pausing = write_trace(tmp_path / "pausing", [54_000 if step % 10 == 5 else 10_000 for step in range(60)])
    run = compare(base, pausing)["runs"][1]
    assert (run["ratio"], run["verdict"]) == (pytest.approx(1), "slower")
    assert run["cost_ratio"] == pytest.approx(1.44)
    assert run["cost_ratio_interval"][0] > 1.4
    assert "takes 1.44" in ampscope("compare", base, pausing, "--fail-on", "slower>15%", expect=1).stderr
    ampscope("compare", base, pausing, "--fail-on", "slower>15%", "--by", "step")
    assert ampscope("compare", base, pausing, "--format", "csv").stdout.startswith("name,step_ns,ratio,")


def changes(result, by):
    return {row["name"]: (row["status"], row["change_ns"]) for row in result["changes"] if row["by"] == by}


def test_a_renamed_kernel_is_gone_and_new_with_two_steps_or_none(tmp_path):
    old = write_trace(tmp_path / "old", [10_000] * 2)
    new = write_trace(tmp_path / "new", [9000] * 2, kernel="fused_gemm", comm=2000)
    result = compare(old, new)
    assert result["runs"][1]["cost_ratio_interval"] is None
    assert changes(result, "kernel") == {"gemm": ("gone", -9_000_000), "fused_gemm": ("new", 7_000_000)}
    assert [change for _, change in changes(result, "purpose").values()] == [1_000_000]

    (tmp_path / "old").write_bytes(kineto([kernel("a", 0, 500), kernel("b", 500, 300)]))
    (tmp_path / "new").write_bytes(kineto([kernel("a", 0, 400), kernel("c", 400, 100)]))
    assert changes(compare(old, new), "kernel") == {
        "a": ("changed", -100_000),
        "b": ("gone", -300_000),
        "c": ("new", 100_000),
    }
    assert re.search(r"kernel +b .* gone", ampscope("compare", old, new).stdout)


def benchmark(path, algorithm, latency_us, bytes_per_us, powers=range(10, 28), ranks=2):
    """The output of all_reduce_perf, whose time is a latency and a rate."""
    lines = [
        "# Collective test starting: all_reduce_perf",
        *(f"#  Rank  {rank} Group  0 Pid 1 on host device  {rank} [0000:41:00] GPU" for rank in range(ranks)),
        f"host:1:1 [0] NCCL INFO NCCL_ALGO set by environment to {algorithm}",
        "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong",
    ]
    for size in (2**power for power in powers):
        time = latency_us + size / bytes_per_us
        measured = f"{time:.3f} {size / time / 1e3:.2f} {size / time / 1e3:.2f} 0"
        lines.append(f"{size} {size // 4} float sum -1 {measured} {measured}")
    path.write_text("\n".join([*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth : 1", ""]))
    return path


@pytest.fixture
def ring_and_tree(tmp_path):
    """They take equally long at 1.6 MB."""
    return benchmark(tmp_path / "ring.log", "Ring", 210, 8000), benchmark(
        tmp_path / "tree.log", "Tree", 10, 4000
    )


def test_benchmarks_are_compared_size_by_size(ring_and_tree, tmp_path):
    ring, tree = map(str, ring_and_tree)
    result = compare(ring, tree)
    assert [row["best"] for row in result["by_size"]] == [tree] * 11 + [ring] * 7
    assert result["by_size"][0].items() >= {"op": "allreduce", "bytes": 1024, "ranks": 2}.items()
    assert result["by_size"][0]["transfer_ns"] == [210_128, 10_256]
    assert [(row["after_bytes"], row["bytes"], row["to"]) for row in result["crossovers"]] == [
        (2**20, 2**21, ring)
    ]
    assert result["differences"] == {"NCCL_ALGO": ["Ring", "Tree"]}
    assert "tree.log is fastest up to 1.00 MiB" in ampscope("compare", ring, tree).stdout
    assert "Bus bandwidth against size" in ampscope("compare", ring, tree, "--format", "html").stdout
    assert len(ampscope("compare", ring, tree, "--table", "by_size").stdout.splitlines()) == 1 + 2 * 18

    elsewhere = benchmark(tmp_path / "large.log", "Ring", 10, 4000, range(28, 30))
    assert [warning["id"] for warning in compare(ring, elsewhere)["warnings"]] == ["no_common_sizes"]
    ampscope("compare", ring, elsewhere, "--fail-on", "slower", expect=1)


def test_a_jobs_messages_choose_the_setting(ring_and_tree, tmp_path):
    ring, tree = map(str, ring_and_tree)
    large = write_trace(tmp_path / "large", [20_000] * 8, comm=6010, elements=6_000_000)
    choice = compare(tree, ring, "--for", large)["for"]
    assert (choice["best"], choice["transfer_ns"]) == (ring, [6_010_000, 3_210_000])
    assert choice["gain_ns"] == pytest.approx(2_800_000, rel=0.001)
    assert "NCCL_ALGO=Ring" in choice["advice"] and "extrapolation" not in choice["advice"]

    small = write_trace(tmp_path / "small", [20_000] * 8, elements=1000)
    assert compare(tree, ring, "--for", small)["for"]["advice"].startswith("Keep tree.log")
    assert "is not a benchmark" in ampscope("compare", large, small, "--for", small, expect=2).stderr
    assert "no collective" in ampscope("compare", tree, ring, "--for", ring, expect=2).stderr


def test_no_gain_is_predicted_from_the_benchmarks_of_another_link(ring_and_tree, tmp_path):
    ring, tree = ring_and_tree
    for comm, predicted in [(2900, False), (3100, True), (12_000, True), (12_100, False)]:
        job = write_trace(tmp_path / "job", [20_000] * 8, comm=comm, elements=6_000_000)
        choice = compare(tree, ring, "--for", job)["for"]
        assert choice["gain_ns"] == (
            pytest.approx(comm * 1000 * 2800 / 6010, rel=0.001) if predicted else None
        )
        assert f"In the job, these messages took {comm / 1000:#.3g} ms per step." in choice["advice"]
        assert ("do not describe the job's network" in choice["advice"]) != predicted


def failing(path, ending, powers=range(10, 28)):
    """A benchmark that is the fastest at every size, and ends in this line."""
    rows = benchmark(path, "LL128", 5, 16_000, powers).read_text().split("# Out of bounds")[0]
    path.write_text(f"{rows}{ending}\n")
    return path


WRONG = "# Out of bounds values : 3 FAILED"
DIED = "host: Test NCCL failure common.cu:1005 'unhandled system error'"


@pytest.mark.parametrize(("ending", "powers"), [(WRONG, range(10, 28)), (DIED, range(10, 17))])
def test_a_benchmark_that_failed_wins_nothing(ring_and_tree, tmp_path, ending, powers):
    ring, tree = map(str, ring_and_tree)
    bad = failing(tmp_path / "bad.log", ending, powers)
    result = compare(ring, tree, bad)
    assert [(run["place"], run["verdict"]) for run in result["runs"]] == [
        (2, "baseline"),
        (1, "faster"),
        (None, "inconclusive"),
    ]
    assert [row["best"] for row in result["by_size"]] == [tree] * 11 + [ring] * 7
    for pair in [(ring, bad), (bad, ring)]:
        gated = ampscope("compare", *pair, "--fail-on", "slower>10000%", expect=1)
        assert "bad.log failed, so it cannot be judged" in gated.stderr
        assert "fastest" not in gated.stdout

    job = write_trace(tmp_path / "job", [20_000] * 8, comm=3210, elements=6_000_000)
    assert compare(ring, bad, "--for", job)["for"]["advice"].startswith("Keep ring.log")
    instead = compare(bad, ring, "--for", job)["for"]
    assert (instead["best"], instead["gain_ns"]) == (ring, None)
    assert compare(bad, bad, "--for", job)["for"]["best"] is None


def test_a_run_whose_loss_is_nan_cannot_be_judged(tmp_path):
    sound, broken = tmp_path / "sound.log", tmp_path / "broken.log"
    sound.write_text(logs.text_of(logs.torchtitan(logs.rows())))
    faster = logs.rows(seconds=lambda step: 1.0)
    rows = [row._replace(loss=logs.NAN) if row.step >= 25 else row for row in faster]
    broken.write_text(logs.text_of(logs.torchtitan(rows)))
    for by in ("cost", "step"):
        run = compare(sound, broken, "--by", by)["runs"][1]
        assert (run["ratio"], run["place"], run["verdict"]) == (pytest.approx(0.5), None, "inconclusive")
        gated = ampscope("compare", sound, broken, "--by", by, "--fail-on", "slower>15%", expect=1)
        assert "broken.log failed, so it cannot be judged" in gated.stderr


def test_a_third_benchmark_does_not_change_a_ratio(ring_and_tree, tmp_path):
    ring, tree = ring_and_tree
    ratio = geometric_mean((10 + 2**power / 4000) / (210 + 2**power / 8000) for power in range(10, 28))
    for third, warning, words in [
        (
            benchmark(tmp_path / "8.log", "Ring", 1, 8000, ranks=8),
            "no_common_sizes",
            "8 ranks vs 2 ranks",
        ),
        (benchmark(tmp_path / "far.log", "Ring", 1, 8000, range(28, 30)), "no_common_sizes", "-b, -e and -f"),
        (benchmark(tmp_path / "few.log", "Ring", 1, 8000, range(10, 17)), "fewer_sizes", "7 of 18"),
        (failing(tmp_path / "died.log", DIED, range(10, 17)), "fewer_sizes", "7 of 18"),
        (failing(tmp_path / "empty.log", DIED, []), "no_common_sizes", "has no result"),
    ]:
        result = compare(ring, tree, third)
        assert result["runs"][1]["cost_ratio"] == pytest.approx(ratio, rel=1e-4)
        assert [run["place"] for run in result["runs"]] == [2, 1, None]
        assert words in {each["id"]: each["message"] for each in result["warnings"]}[warning]
    assert "times at 18 sizes" in " ".join(ampscope("compare", ring, tree).stdout.split())


@pytest.mark.skipif(not TRACES.is_dir(), reason=f"no real traces in {TRACES}")
def test_ring_against_nvls_on_h100s():
    logs = [TRACES / "nccl-tests" / "h100-ring-nvls" / f"g4_{name}.log" for name in ("Ring", "NVLS")]
    result = compare(*logs)
    assert [row["best_index"] for row in result["by_size"]] == [1] * 6
    assert result["differences"]["algorithm"] == ["RING", "NVLS"]
    assert result["runs"][1]["place"] == 1
