"""What the readers lose, repair or guess is counted."""

import pytest
from support import quality, report
from support.foreign import (
    apex,
    host,
    kineto,
    nccl_tests,
    nsys_tables,
    nvprof_tables,
    training,
    write_database,
)


def without_lines(text, *starts):
    return "".join(line for line in text.splitlines(keepends=True) if not line.startswith(starts))


UNNAMED = without_lines(nccl_tests(groups=(0,) * 4), "# Collective test")


@pytest.mark.parametrize(
    ("name", "content", "note", "count"),
    [
        ("all_reduce.log", UNNAMED, "operation_from_file_name", 1),
        ("output.log", UNNAMED, "operation_inferred", 1),
        ("output.log", without_lines(nccl_tests(), "#  Rank"), "ranks_unknown", 1),
        ("train.log", apex(32768) * 4, "repeated_log_lines", 3),
        ("train.log", "loss_scale             : dynamic\n", "quiet_log", 1),
        ("trace.json", kineto([host("aten::mm", 5, 20, "cpu_op")]), "no_steps", 1),
        ("trace.json", kineto([*training(), {"ph": "B", "name": "a", "ts": 1}]), "unsupported_events", 1),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_text_files(save, name, content, note, count):
    assert quality(report(save(content, name)))[note] == count


def test_a_graph_that_nsys_traced_whole(tmp_path):
    graphs = (
        "CUPTI_ACTIVITY_KIND_GRAPH_TRACE(start, end, deviceId, streamId, correlationId, graphId, globalPid)"
    )
    tables = {**nsys_tables(pids=(10,)), graphs: [(5_000_000, 6_000_000, 0, 7, 99, 1, 10 << 24)]}
    assert quality(report(write_database(tmp_path / "run.sqlite", tables)))["graphs_traced_whole"] == 1


def test_a_range_that_began_before_nvprof_did(tmp_path):
    tables = nvprof_tables()
    markers = next(rows for name, rows in tables.items() if "MARKER" in name)
    del markers[0]
    assert quality(report(write_database(tmp_path / "run.nvvp", tables)))["ranges_without_start"] == 1
