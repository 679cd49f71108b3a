"""Each kind of collective is seen once, as what it is, however it reaches the backend."""

import pytest
from support.layouts import SHAPES

pytestmark = pytest.mark.alone

# In elements of the whole array, as by_hand.every_collective() calls them.
CALLS = [
    *[("allreduce", 10), ("allgather", 20), ("reducescatter", 30), ("alltoall", 40), ("broadcast", 50)],
    *[("allreduce", 60), ("allgather", 70), ("reducescatter", 80), ("allreduce", 90), ("reducescatter", 100)],
    *[("send", 110), ("recv", 110), ("send", 120), ("recv", 120)],
]
LABEL = "every_collective:2"


def sizes(calls, rank):
    return [(call.op, call.bytes / 4) for call in calls if call.rank == rank and call.op != "barrier"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_hook_sees_each_once_and_changes_no_result(recorded, profiled, device):
    calls = recorded(device).calls(LABEL)
    for rank in (0, 1):
        assert sizes(calls, rank) == CALLS * SHAPES.STEPS
    assert not [call for call in calls if call.open or call.purpose]
    assert recorded(device).facts(LABEL)[0]["weights"] == profiled(device).facts(LABEL)[0]["weights"]


def test_gloo_and_nccl_in_one_job(recorded, profiled):
    launch = recorded("cuda")
    assert sizes(launch.calls("beside_gloo:2"), 0) == [("allreduce", 1), *CALLS * SHAPES.STEPS]
    assert launch.facts("beside_gloo:2")[0]["weights"] == profiled("cuda").facts(LABEL)[0]["weights"]


def test_a_trace_of_gloo_gives_the_same(profiled):
    calls = profiled("cpu").calls(LABEL)
    for rank in (0, 1):
        # Gloo's two threads may start them out of order.
        assert sorted(sizes(calls, rank)) == sorted(CALLS * SHAPES.PROFILED_STEPS)
    assert {(call.group, call.ranks) for call in calls} == {("0", 2)}
    assert {call.peer + call.rank for call in calls if call.op in ("send", "recv")} == {1}


@pytest.mark.parametrize("source", ["recorded", "profiled"])
def test_each_call_of_a_batch_holds_the_launch_of_its_kernel(request, source):
    launch = request.getfixturevalue(source)("cuda")
    query = """
        SELECT (SELECT count(*) FROM api_call_records a JOIN kernel_records k USING (process_id, correlation)
                WHERE a.process_id = c.process_id AND a.start_ns BETWEEN c.start_ns AND c.end_ns)
        FROM collective_call_records c
        WHERE witness IN ('annotation', 'host_op') AND op IN ('send', 'recv')"""
    steps = SHAPES.STEPS if launch.recorded else SHAPES.PROFILED_STEPS
    assert launch.rows(LABEL, query) == [(1,)] * (4 * steps * 2)


def test_a_functional_collective_ends_though_nothing_waits_for_it(recorded):
    calls = [call for call in recorded("cpu").calls("never_awaited:2") if call.op == "allreduce"]
    assert [call.open for call in calls] == [0, 0]


def test_the_host_is_blocked_while_it_waits_for_a_functional_collective(recorded):
    """Rank 1 sleeps for 60 ms in each forward pass."""
    query = """SELECT sum(duration_ns) FROM ranges WHERE rank = 0 AND name = 'blocked'"""
    [(blocked,)] = recorded("cpu").rows("tensor+late=1+phase=forward+steps=14:2", query)
    assert blocked > 14 * 30e6
