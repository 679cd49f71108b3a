"""Unchanged training loops under `record`, against what each loop counted itself."""

import pytest
from support import quality
from support.hook import STEPS, Launch, check_steps_and_skips, rows

pytestmark = pytest.mark.alone

TRAINING = [
    *("plain:2", "plain:3", "fused:2", "accumulation:2", "accumulation:3", "unused_parameters:3"),
    *("static_graph:2", "comm_hook:3", "builtin_comm_hook:2", "bf16:3", "closure", "compiled:2"),
    *(
        "compiled_function",
        "two_optimizers",
        "two_scalers",
        "workers:2",
        "fsdp:2",
        "flat_fsdp:2",
        "compiled_whole:2",
    ),
]
OTHERS = ["own_scaler", "own_steps", "direct_collectives:3", "late_rank:2", "broken_hook"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return Launch(tmp_path_factory.mktemp("recorded"), TRAINING + OTHERS)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return Launch(tmp_path_factory.mktemp("bare"), TRAINING, flags=None)


@pytest.mark.parametrize("loop", TRAINING)
def test_weights_and_compiled_graphs_are_the_same_with_and_without_record(loop, recorded, bare):
    for ours, theirs in zip(recorded.facts(loop), bare.facts(loop)):
        assert {**ours, "pid": 0} == {**theirs, "pid": 0}


@pytest.mark.parametrize("loop", TRAINING)
def test_steps_and_skips_are_those_that_the_loop_counted(loop, recorded):
    check_steps_and_skips(recorded, loop)


def test_buckets_hold_each_gradient_once_a_step(recorded):
    def buckets(loop):
        return recorded.rows(
            loop,
            "SELECT bucket, bytes, text FROM collective_call_records c JOIN strings s ON s.id = dtype_id "
            "JOIN processes p ON p.id = c.process_id JOIN ranges r ON r.pid = p.pid "
            "WHERE claimed_rank = 0 AND r.name = 'step' AND r.value = 8 AND bucket NOT NULL "
            "AND c.start_ns + clock_offset_ns BETWEEN r.start_ns AND r.start_ns + r.duration_ns ORDER BY 1",
        )

    weights = 17 * 32 + 33 * 32 + 33 * 4
    assert buckets("accumulation:3") == [(0, 4 * weights, "fp32")]
    assert buckets("comm_hook:3") == buckets("builtin_comm_hook:2") == [(0, 2 * weights, "fp16")]
    several = buckets("plain:2")
    assert [index for index, _, _ in several] == list(range(len(several))) and len(several) > 1
    assert sum(size for _, size, _ in several) == 4 * (weights + 64)


def test_gradients_are_marked_on_sampled_steps_in_the_type_that_is_sent(recorded):
    for loop, size in [("accumulation:2", 4), ("comm_hook:3", 2)]:
        marks = recorded.rows(
            loop,
            "SELECT step, parameter, bytes, text FROM gradient_records g JOIN strings s ON s.id = name_id "
            "JOIN processes p ON p.id = process_id WHERE claimed_rank = 0 ORDER BY g.id",
        )
        assert [mark[0] for mark in marks] == [step for step in range(3, 8) for _ in range(6)]
        assert (3, 0, 16 * 32 * size, "0.weight") in marks[4:6]


def test_the_configuration_is_recorded(recorded):
    config = recorded.report("accumulation:2")["config"]
    expected = {"allreduce": "ddp", "bucket_size": str(25 << 20), "first_bucket_size": str(1 << 20)}
    expected.update(dtype="fp16", comm_dtype="fp32", accumulate="3", growth_interval="2000")
    assert expected.items() <= config.items() and config["torch_version"].startswith("2.")
    assert "first_bucket_size" not in recorded.report("plain:2")["config"]
    assert recorded.report("workers:2")["config"]["samples_per_step"] == "16"


def test_a_closure_gives_the_loss_of_its_first_evaluation(recorded):
    losses = [step["loss"] for step in recorded.report("closure")["steps"]]
    assert losses == pytest.approx(recorded.facts("closure")[0]["losses"])


def test_skips_are_counted_for_each_optimizer_and_scaler(recorded):
    shared, apart = recorded.report("two_optimizers")["amp"], recorded.report("two_scalers")["amp"]
    assert shared["optimizer_skips"] == [{"optimizer": "Adam#1", "scaler": 0, "skipped": 2}]
    assert [(each["skipped"], each["final_scale"]) for each in apart["scalers"]] == [(0, 64), (2, 16)]


def test_only_ranks_are_recorded_and_not_their_data_workers(recorded):
    ranks = sum(int(loop.partition(":")[2] or 1) for loop in TRAINING + OTHERS)
    assert rows(recorded.folder / "all.db", "SELECT count(*) FROM processes") == [(ranks,)]
    [(loads,)] = recorded.rows("workers:2", "SELECT count(*) FROM ranges WHERE name = 'data'")
    assert loads >= 2 * STEPS


def test_a_scaler_that_the_hook_does_not_know_gives_unknown(recorded):
    result = recorded.report("own_scaler")
    assert [step["outcome"] for step in result["steps"]] == ["unknown"] * STEPS
    assert result["amp"]["verdict"] == "unknown" and result["amp"]["skipped"] is None
    assert quality(result)["gradients_discarded"] == len(recorded.facts("own_scaler")[0]["skipped"])


def test_a_loop_can_mark_its_own_steps(recorded):
    result = recorded.report("own_steps")
    assert [(step["outcome"], step["loss_scale"], step["loss"]) for step in result["steps"]] == [
        (outcome, 8, 0.5) for outcome in ("applied", "applied", "skipped", "applied")
    ]
    assert result["config"]["curriculum"] == "easy first" and result["amp"]["unknown"] == 0


def test_direct_collectives_have_their_sizes_and_are_matched(recorded):
    result = recorded.report("direct_collectives:3")
    seen = {(row["op"], row["bytes"], row["ranks"]) for row in result["bandwidth"]}
    assert seen >= {
        *(("allreduce", 400, 3), ("allreduce", 200, 3), ("broadcast", 400, 3), ("allgather", 1200, 3)),
        *(("alltoall", 360, 3), ("allreduce", 28, 2)),
    }
    assert {op for op, size, _ in seen if size == 20} & {"send", "recv", "sendrecv"}
    assert "collectives_unmatched" not in quality(result) and not result["open_ranges"]


@pytest.mark.parametrize("loop", ["fsdp:2", "flat_fsdp:2"])
def test_fsdp_shows_its_collectives(loop, recorded):
    assert {"allgather", "reducescatter"} <= {row["op"] for row in recorded.report(loop)["bandwidth"]}


def test_waiting_for_a_late_rank_is_not_compute(recorded):
    early = recorded.report("late_rank:2")["lanes"][0]["per_step"]
    assert early["exposed_comm_ns"]["p50"] > 0.6 * early["duration_ns"]["p50"]


def test_handing_a_bucket_to_gloo_is_not_compute(recorded):
    """On busy cores the whole collective may run inside that call, and would pass for overlapped."""
    events = recorded.rows(
        "plain:2",
        "SELECT 'B', r.start_ns FROM ranges r JOIN processes p USING (pid) "
        "WHERE claimed_rank = 0 AND r.name = 'blocked' UNION ALL "
        "SELECT 'C', c.start_ns + clock_offset_ns FROM collective_call_records c "
        "JOIN processes p ON p.id = c.process_id WHERE claimed_rank = 0 ORDER BY 2, 1 DESC",
    )
    order = "".join(kind for kind, _ in events)
    assert order.count("CB") == order.count("C") > STEPS


def test_a_failure_of_the_hook_is_noted_and_the_job_goes_on(recorded):
    assert recorded.facts("broken_hook")[0]["scale"] == 8
    result = recorded.report("broken_hook")
    assert "hook_failed" in quality(result)
    assert "applied" not in {step["outcome"] for step in result["steps"]}
