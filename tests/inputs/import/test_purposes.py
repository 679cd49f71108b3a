"""Frameworks' marks and Gloo's ranges, in cases that the real jobs of tests/jobs/parallel do not make."""

import json

import pytest
from support import quality, report
from support.foreign import host, imported, kineto, nsys_tables, write_database

CALLS = """SELECT op, purpose, (SELECT text FROM strings WHERE id = unit_id) FROM collective_call_records
    ORDER BY start_ns"""
NODE = "autograd::engine::evaluate_function: "


def shaped(elements):
    return {"Input Dims": [[elements]], "Input type": ["float"]}


def request(at, elements):
    return host(
        "c10d::allreduce_", at, 5, "cpu_op", **{"Input Dims": [[[elements]]], "Input type": ["TensorList"]}
    )


def on_gloos_thread(at, elements, thread=101):
    return {**host("gloo:all_reduce", at, 20, **shaped(elements)), "tid": thread}


@pytest.mark.parametrize(
    ("marks", "operation", "purpose", "unit"),
    [
        ([NODE + "_CopyToModelParallelRegionBackward"], "all_reduce", "activations", None),
        (["_GatherFromSequenceParallelRegion"], "_all_gather_base", "activations", None),
        (["FSDP::all_gather (_orig_mod.layers.0) [pg=2]"], "_all_gather_base", "parameters", "layers.0"),
        (["FSDP::pre_backward", "FSDP::all_gather (layers.1)"], "_all_gather_base", "parameters", "layers.1"),
        (["FSDP::post_backward_reshard (norm)", "Redistribute"], "all_reduce", "gradients", "norm"),
        (["FSDP::post_backward_reduce"], "_reduce_scatter_base", "gradients", "(root)"),
        (["PP:0F1", "Redistribute"], "all_reduce", "activations", None),
        (["PP:0F1"], "all_reduce", None, None),
        (["FSDP::pre_forward (layers.0)"], "all_reduce", None, None),
    ],
)
def test_the_marks_around_a_collective_say_its_purpose(save, marks, operation, purpose, unit):
    events = [host(name, 100 + depth, 100 - 2 * depth) for depth, name in enumerate(marks)]
    inside = host(f"nccl:{operation}", 150, 10, **shaped(64))
    events += [inside, {**inside, "ts": 151, "tid": 101}, {**inside, "ts": 300}]
    found = [row[1:] for row in imported(save(kineto(events, world=2)), CALLS)]
    assert found == [(purpose, unit), (None, None), (None, None)]


def test_nsys_has_the_marks_as_nvtx_ranges(tmp_path):
    tables = nsys_tables(pids=[10])
    ranges = next(rows for name, rows in tables.items() if name.startswith("NVTX_EVENTS"))
    mark = "FSDP::post_backward_reduce (layers.2), op_id = 12"
    ranges.append((2_015_000, 2_045_000, 59, mark, 10 << 24 | 10, 0, None))
    path = write_database(tmp_path / "run.sqlite", tables)
    assert [row[1:] for row in imported(path, CALLS)] == [
        (None, None),
        ("gradients", "layers.2"),
        (None, None),
    ]
    assert imported(path, "SELECT value FROM setting_records WHERE key = 'sharding'") == [("fsdp2",)]


def test_dtensors_wait_inside_an_operator_is_not_compute(save):
    events = [
        host("ProfilerStep#1", 0, 1000),
        on_gloos_thread(100, 64) | {"dur": 500},
        host("aten::layer_norm", 100, 600, "cpu_op"),
        host("_c10d_functional::wait_tensor", 110, 490, "cpu_op"),
    ]
    [lane] = report(save(kineto(events, world=2)))["lanes"]
    assert (lane["compute_ns"], lane["exposed_comm_ns"]) == (110_000, 490_000)


def test_nccls_range_names_the_peer(save):
    events = [host("nccl:send 1->2", 100, 10), host("nccl:recv 1<-0", 200, 10), host("nccl:send", 300, 10)]
    query = "SELECT peer FROM collective_call_records ORDER BY start_ns"
    assert imported(save(kineto(events, rank=1, world=4)), query) == [(2,), (0,), (None,)]


def test_gloos_range_is_joined_to_its_own_request(save):
    """One range is from before the trace, one request goes to NCCL, and one group overtakes another."""
    events = [
        on_gloos_thread(50, 64),
        *[host("FSDP::post_backward_reduce", 90, 30), request(100, 64), host("nccl:all_reduce", 101, 2)],
        request(200, 64),
        *[host("Redistribute", 290, 30), request(300, 32)],
        *[on_gloos_thread(310, 32, thread=102), on_gloos_thread(400, 64)],
    ]
    purposes = [purpose for _, purpose, _ in imported(save(kineto(events, world=2)), CALLS)]
    assert purposes == [None, "gradients", "activations", None]


def test_a_range_that_the_profiler_cut_short_has_the_size_of_its_like(save):
    cut_short = {**host("gloo:all_reduce", 210, 20, finished=False), "tid": 101}
    events = [request(100, 64), on_gloos_thread(110, 64), request(200, 64), cut_short]
    assert (
        imported(save(kineto(events, world=2)), "SELECT bytes FROM collective_call_records") == [(256,)] * 2
    )


@pytest.mark.parametrize(("names", "group", "guesses"), [(("dp", "tp"), "2", 2), (("x", "y"), None, None)])
def test_a_group_that_only_its_description_tells_is_noted_as_a_guess(save, names, group, guesses):
    members = {"default_pg": [0, 1, 2, 3], f"mesh_{names[0]}": [0, 2], f"mesh_{names[1]}": [0, 1]}
    groups = [
        {"pg_name": str(index), "pg_desc": description, "pg_size": len(ranks), "ranks": ranks}
        for index, (description, ranks) in enumerate(members.items())
    ]
    events = [host("Redistribute", 90, 30), request(100, 64), on_gloos_thread(110, 64)]
    # No mark holds this one, but the same thread serves it.
    events += [request(200, 16), on_gloos_thread(210, 16)]
    info = {"rank": 0, "world_size": 4, "pg_config": groups}
    path = save(json.dumps({"distributedInfo": info, "traceEvents": events}))
    query = "SELECT (SELECT text FROM strings WHERE id = group_id) FROM collective_call_records"
    assert imported(path, query) == [(group,)] * 2
    assert quality(report(path)).get("gloo_groups_guessed") == guesses
