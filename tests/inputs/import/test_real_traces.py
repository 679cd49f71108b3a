"""Traces that other people recorded on real GPUs, against answers worked out without ampscope."""

import json
import re
import sqlite3

import pytest
from support import TRACES, ampscope, quality, report

pytestmark = pytest.mark.skipif(not TRACES.is_dir(), reason=f"no real traces in {TRACES}")
EXPECTED = json.loads((TRACES / "expected_lanes.json").read_text()) if TRACES.is_dir() else {}
FOLDERS = sorted(str(path.relative_to(TRACES)) for path in TRACES.glob("*/*") if path.is_dir())


@pytest.mark.parametrize("name", EXPECTED)
def test_lanes_to_the_nanosecond(name):
    result = report(TRACES / name)
    keys = ["device", "kernels", "compute_ns", "comm_ns", "overlapped_ns", "exposed_comm_ns"]
    lanes = [{key: lane[key] for key in keys} for lane in result["lanes"] if lane["device"] is not None]
    assert lanes == EXPECTED[name]
    assert not {"damaged_events", "repaired_events", "truncated_files"} & quality(result).keys()
    for step in result["steps"]:
        parts = [step[key] for key in ["compute_ns", "exposed_comm_ns", "exposed_copy_ns", "idle_ns"]]
        assert min(parts) >= 0
        assert sum(parts) == step["duration_ns"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_importing_first_changes_nothing(folder, tmp_path):
    ampscope("import", TRACES / folder, "-o", tmp_path / "run.db")
    direct, imported = report(TRACES / folder), report(tmp_path / "run.db")
    assert imported == direct


def outcomes(result):
    return {(step["rank"], step["step"]): step["outcome"] for step in result["steps"]}


def test_a_skip_is_inferred_from_the_missing_optimizer_step():
    result = report(TRACES / "kineto/bert-fp16-ddp")
    assert outcomes(result) == {(0, 3): "skipped", (0, 4): "applied", (1, 3): "skipped", (1, 4): "applied"}
    assert (result["amp"]["skipped"], result["amp"]["final_scale"]) == (1, None)
    assert quality(result)["rank_from_file_name"] == 2
    assert "collectives_unmatched" not in quality(result)
    assert set(outcomes(report(TRACES / "kineto/bert-fp16-one-gpu")).values()) == {"applied"}


def test_one_rank_of_two_gives_sizes_and_lower_bounds(tmp_path):
    result = report(TRACES / "kineto/a100-ddp-with-sizes")
    assert sum(row["count"] for row in result["bandwidth"]) == 21
    assert all(row["lower_bound"] and row["ranks"] == 2 for row in result["bandwidth"])
    assert [step["step"] for step in result["steps"]] == [4, 5, 6]
    ampscope("import", TRACES / "kineto/a100-ddp-with-sizes", "-o", tmp_path / "run.db")
    query = "SELECT bytes, duration_ns FROM collectives ORDER BY duration_ns DESC"
    assert sqlite3.connect(tmp_path / "run.db").execute(query).fetchone() == (2_049_000 * 4, 5_993_392)


def test_a_whole_step_of_eight_ranks_is_matched():
    result = report(TRACES / "kineto/dlrm-8-ranks")
    counts = {}
    for row in result["bandwidth"]:
        counts[row["op"]] = counts.get(row["op"], 0) + row["count"]
        assert row["ranks"] == 8
    assert counts == {"allreduce": 3, "alltoall": 5}
    assert "collectives_unmatched" not in quality(result)


def test_unequal_ranks_are_matched_by_time_and_not_by_position(tmp_path):
    ampscope("import", TRACES / "kineto/resnet50-ddp-unequal", "-o", tmp_path / "run.db")
    database = sqlite3.connect(tmp_path / "run.db")
    assert database.execute("SELECT count(*) FROM collectives GROUP BY rank").fetchall() == [(27,), (29,)]
    pairs = database.execute(
        "SELECT a.op = b.op,"
        " a.start_ns < b.start_ns + b.duration_ns AND b.start_ns < a.start_ns + a.duration_ns"
        " FROM collectives a JOIN collectives b USING (match_id) WHERE a.rank = 0 AND b.rank = 1"
        " AND a.op = 'allreduce'"
    ).fetchall()
    assert len(pairs) >= 16
    assert set(pairs) == {(1, 1)}


def test_a_last_step_that_lacks_most_of_its_kernels_is_left_out():
    # Rank 0's last step holds 145 launches, and each of its others 1804. Both ranks train one model.
    result = report(TRACES / "kineto/resnet50-ddp-unequal")
    assert quality(result)["last_step_cut_short"] == 1
    first, second = (lane["per_step"]["compute_ns"]["mean"] for lane in result["lanes"])
    assert first == pytest.approx(second, rel=0.05)


def test_a_long_collective_is_not_matched_with_the_short_one_after_it(tmp_path):
    # In each step the embeddings take 166 ms on both ranks, and one more allreduce ends just after them.
    ampscope("import", TRACES / "kineto/bert-fp16-ddp", "-o", tmp_path / "run.db")
    query = "SELECT transfer_ns / 1000000 FROM collectives WHERE duration_ns > 150000000"
    assert sqlite3.connect(tmp_path / "run.db").execute(query).fetchall() == [(166,)] * 4


@pytest.mark.parametrize(
    ("folder", "operations"),
    [
        ("two-of-128-ranks", {"allreduce", "alltoall", "allgather"}),
        ("a100-kernels-without-launch", {"allreduce", "alltoall", "allgather", "reducescatter"}),
    ],
)
def test_the_operation_comes_from_the_launch_and_not_from_a_kernel_named_sendrecv(folder, operations):
    rows = report(TRACES / "kineto" / folder)["bandwidth"]
    assert {row["op"] for row in rows} - {"unknown"} == operations


def test_colliding_correlation_ids_stay_with_their_process(tmp_path):
    source = TRACES / "nsys/two-gpus-before/mfu_2gpu_before.sqlite"
    ampscope("import", source, "-o", tmp_path / "run.db")
    ours = "SELECT count(*), sum(start_ns - launch_ns) FROM kernels WHERE launch_ns IS NOT NULL"
    theirs = (
        "SELECT count(*), sum(delay) FROM (SELECT k.start - min(r.start) AS delay"
        " FROM CUPTI_ACTIVITY_KIND_KERNEL k JOIN CUPTI_ACTIVITY_KIND_RUNTIME r"
        " ON r.correlationId = k.correlationId AND r.globalTid >> 24 = k.globalPid >> 24 GROUP BY k.rowid)"
    )
    expected = sqlite3.connect(f"file:{source}?immutable=1", uri=True).execute(theirs).fetchone()
    assert expected[0] > 1000
    assert sqlite3.connect(tmp_path / "run.db").execute(ours).fetchone() == expected


def test_whole_graphs_and_demangled_names():
    top = report(TRACES / "nsys/cuda-graphs")["top_kernels"][0]
    assert (top["name"], top["count"]) == ("CUDA graph", 10)
    result = report(TRACES / "nvprof/pytorch-markers")
    assert not any(kernel["name"].startswith("_Z") for kernel in result["top_kernels"])
    assert result["top_ranges"]


def test_reduced_precision_share():
    assert report(TRACES / "kineto/bert-fp16-one-gpu")["reduced_precision_share"] > 0.95
    assert report(TRACES / "kineto/v100-2020-allreduces")["reduced_precision_share"] < 0.05


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("apex-collapse", {"skipped": 30, "final_scale": 0.001953125, "verdict": "collapsed"}),
        ("apex-healthy", {"skipped": 19, "min_scale": 16, "final_scale": 64, "verdict": "healthy"}),
        ("deepspeed", {"skipped": 139, "applied": 7360 - 139, "verdict": "healthy"}),
        ("megatron", {"skipped": 19, "applied": 200 - 19, "final_scale": 16384, "verdict": "healthy"}),
        ("megatron-placeholder-scale", {"skipped": 0, "final_scale": None, "verdict": "healthy"}),
        ("megatron-constant-scale", {"skipped": 0, "final_scale": 1, "verdict": "healthy"}),
    ],
)
def test_logs(folder, expected):
    amp = report(TRACES / "logs" / folder)["amp"]
    assert {key: amp[key] for key in expected} == expected


@pytest.mark.parametrize("path", sorted(TRACES.glob("nccl-tests/*/*")), ids=lambda path: path.name)
def test_bandwidths_agree_with_what_nccl_tests_printed(path):
    text = re.sub(r"(38dcf168f605|hostname|[0-9a-f]{12}):\d+:\d+ .*\n", "", path.read_text())
    row = r"^ *(\d+) +\d+ +(?:float|double) +(?:[a-z]+ +)?(?:-?\d+ +)?([\d.e+]+) +(\d+\.\d\d) +(\d+\.\d\d) "
    printed = [[float(field) for field in found] for found in re.findall(row, text, re.MULTILINE)]
    result = report(path)
    assert sum(row["count"] for row in result["bandwidth"]) == len(printed) > 0
    assert "damaged_rows" not in quality(result)
    for row in result["bandwidth"]:
        if row["count"] > 1 or row["bytes"] == 0:
            continue
        [(algbw, busbw)] = [
            (algbw, busbw)
            for size, time, algbw, busbw in printed
            if size == row["bytes"] and round(time * 1000) == row["transfer_ns"]
        ]
        assert row["algbw_bytes_per_s"] / 1e9 == pytest.approx(algbw, abs=0.011, rel=2e-3)
        assert row["busbw_bytes_per_s"] / 1e9 == pytest.approx(busbw, abs=0.011, rel=2e-3)
