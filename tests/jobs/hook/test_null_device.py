"""Python jobs on PyTorch's CUDA build and NCCL, on the null device. Its times are made up."""

import pytest
from support import TORCH_PYTHON, ampscope, quality, run
from support.hook import STEPS, Launch, alarms, check_steps_and_skips

pytestmark = pytest.mark.alone

ORDINARY = ["plain:2", "accumulation:2", "comm_hook:2", "compiled", "fsdp:2", "flat_fsdp:2", "graphed"]
FRAMEWORKS = ["with_accelerate:2", "with_lightning:2"]
COUNTING = [
    "waits_of_ddp:2",
    "waits_of_bf16",
    "waits_of_narrow_weights",
    "waits_of_a_plain_scaler",
    "lagging",
]
WORKERS = ["forked_workers", "spawned_workers", "forked_child"]
COLLECTIVES = [
    f"{name}:2"
    for name in (
        "every_collective",
        "non_blocking",
        "newer_nccl",
        "from_callback",
        "copy_engines",
        "debug_detail",
    )
]
HANGS = {
    "hang_in_allreduce:2": "allreduce",
    "hang_without_plugin:2": "allreduce",
    "hang_in_recv:2": "recv",
    "hang_in_alltoall:2": "alltoall",
    "hang_in_broadcast:2": "broadcast",
}
OVERFLOWS = ["overflow_under_ddp:2", "overflow_under_fsdp:2"]


def has_frameworks():
    probe = "from importlib.util import find_spec as f; exit(not (f('accelerate') and f('lightning')))"
    return run(TORCH_PYTHON, "-c", probe, expect=None).returncode == 0


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    labels = [
        "late_rank:2",
        *HANGS,
        "hang_between_steps:2",
        "killed_while_idle:2",
        "runs_ahead:2",
        "exit_in_flight",
        *ORDINARY,
        *COUNTING,
        *WORKERS,
        *COLLECTIVES,
        "split_groups:3",
    ]
    labels += FRAMEWORKS if has_frameworks() else []
    return Launch(tmp_path_factory.mktemp("gpu"), labels, device="cuda")


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    labels = [*OVERFLOWS, *COUNTING, "graphed"]
    folder = tmp_path_factory.mktemp("gpu")
    return Launch(
        folder,
        labels,
        ["--locate-overflow", "--save-bad-batch", folder / "batches", "--fingerprint", "8:10"],
        device="cuda",
    )


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return Launch(tmp_path_factory.mktemp("gpu"), ORDINARY + COUNTING, flags=None, device="cuda")


@pytest.mark.parametrize("loop", COUNTING)
def test_the_hook_adds_no_synchronisation(loop, bare, recorded, located):
    waits = [[own["waits"] for own in launch.facts(loop)] for launch in (bare, recorded, located)]
    assert waits[0] == waits[1] == waits[2]
    if loop == "waits_of_a_plain_scaler":
        assert waits[0][0]["cudaStreamSynchronize"] >= 3 * STEPS, "the count must see the loop's own waits"


@pytest.mark.parametrize("loop", ORDINARY + COUNTING)
def test_the_weights_are_the_same_with_and_without_record(loop, recorded, bare):
    for ours, theirs in zip(recorded.facts(loop), bare.facts(loop)):
        assert {**ours, "pid": 0} == {**theirs, "pid": 0}


@pytest.mark.parametrize("loop", ORDINARY + COUNTING + WORKERS + FRAMEWORKS)
def test_steps_and_skips_are_those_that_the_loop_counted(loop, recorded):
    if loop in FRAMEWORKS and not has_frameworks():
        pytest.skip(f"{TORCH_PYTHON} lacks the packages of requirements-frameworks.txt")
    check_steps_and_skips(recorded, loop)
    assert all(step["compute_ns"] > 0 for step in recorded.report(loop)["steps"])


@pytest.mark.parametrize("loop", ["waits_of_ddp:2", "waits_of_narrow_weights", "overflow_under_fsdp:2"])
def test_fingerprints_come_back_from_the_device(loop, located):
    roles = located.rows(loop, "SELECT DISTINCT role FROM tensor_digest_records WHERE step = 9 AND norm > 0")
    assert {role for (role,) in roles} >= {"weights", "output", "input_gradient", "gradient", "updated"}
    assert "hook_failed" not in quality(located.report(loop))


def test_norms_lost_updates_and_ranges_come_back_from_the_device(located):
    result = located.report("waits_of_narrow_weights")
    assert all(step["gradient_norm"] > 0 for step in result["steps"])
    assert "updates_lost" in alarms(result) and result["layer_ranges"]


def test_a_forked_child_leaves_its_parents_cuda_objects_alone(recorded):
    assert recorded.facts("forked_workers")
    assert recorded.facts("forked_child")[0]["child_status"] == 0
    assert "forked child" not in recorded.errors


def test_exit_with_work_in_flight_neither_hangs_nor_invents_outcomes(recorded):
    result = recorded.report("exit_in_flight")
    assert {"values_not_read", "gpu_records_incomplete"} <= quality(result).keys()
    assert [step["outcome"] for step in result["steps"]] == ["unknown"] * STEPS


def test_a_graphs_kernels_are_recorded_for_each_replay(recorded):
    [(replayed,)] = recorded.rows("graphed", "SELECT count(*) FROM kernels WHERE graph NOT NULL")
    assert "graph_replays" not in quality(recorded.report("graphed"))
    captured = recorded.facts("graphed")[0]["captured"]
    # PyTorch launches up to two kernels for its generator just before a capture.
    assert replayed % (STEPS - 3) == 0 and 0 < captured - 2 <= replayed // (STEPS - 3) <= captured


def test_a_capture_is_not_blamed_on_the_kind_of_tensor(located):
    notes = quality(located.report("graphed"))
    assert "values_not_read" in notes and "tensors_not_measured" not in notes


def test_kernels_that_autograd_launches_have_the_range_of_backward(recorded):
    query = "SELECT range_name, count(*) FROM kernels WHERE step = 8 GROUP BY 1"
    counts = dict(recorded.rows("waits_of_bf16", query))
    assert counts["backward"] > counts["forward"]
    assert counts[None] == 1, "only the batch is made between the ranges"


@pytest.mark.parametrize("loop", COLLECTIVES)
def test_each_collective_shows_once_with_its_size_and_its_time(loop, recorded):
    assert [own["sums"] for own in recorded.facts(loop)] == [[2000, 300, 250, 400]] * 2
    weights = 4 * (17 * 32 + 33 * 32 + 33 * 4)
    expected = [("allgather", 2400, None), ("allreduce", 4000, None), ("allreduce", weights, 0)]
    expected += [("alltoall", 2000, None), ("broadcast", 1600, None)]
    expected += [(op, size, None) for op in ("recv", "send") for size in (40, 80)]
    sizes = ", ".join(f"('{op}', {size})" for op, size, _ in expected)
    seen = recorded.rows(
        loop,
        "SELECT op, bytes, bucket, count(*), sum(duration_ns > 0), count(match_id), min(ranks) "
        f"FROM collectives WHERE (op, bytes) IN (VALUES {sizes}) GROUP BY 1, 2, 3 ORDER BY 1, 2",
    )
    assert seen == [(*each, 6, 6, 6, 2) for each in expected]
    assert not quality(recorded.report(loop)).keys() & {"collectives_without_kernel", "gpu_records_dropped"}


def test_a_wrapped_backend_is_still_timed_by_its_kernels(recorded):
    query = "SELECT DISTINCT timing FROM collective_call_records"
    assert recorded.rows("debug_detail:2", query) == [("kernel",)]


def test_each_witness_names_the_peer(recorded):
    query = (
        "SELECT DISTINCT witness, claimed_rank, peer FROM collective_call_records c "
        "JOIN processes p ON p.id = c.process_id WHERE op IN ('send', 'recv') ORDER BY 1, 2"
    )
    assert recorded.rows("every_collective:2", query) == [
        (witness, rank, 1 - rank) for witness in ("annotation", "nccl_nvtx", "nccl_plugin") for rank in (0, 1)
    ]


def test_a_split_communicator_has_its_own_size(recorded):
    assert [own["total"] for own in recorded.facts("split_groups:3")] == [2, 1, 2]
    query = "SELECT rank, ranks, match_id NOT NULL FROM collectives WHERE bytes = 400 ORDER BY 1"
    assert recorded.rows("split_groups:3", query) == [(0, 2, 1), (2, 2, 1)]


def test_a_late_rank_is_named(recorded):
    assert alarms(recorded.report("late_rank:2"))["straggler"]["rank"] == 1


@pytest.mark.parametrize(("loop", "op"), HANGS.items())
def test_a_hang_is_named(loop, op, recorded):
    hang = alarms(recorded.report(loop))["hang"]
    assert (hang["rank"], hang["step"]) == (1, 5) and op in hang["message"]
    assert ampscope("report", "--fail-on", "hang", recorded.database(loop), expect=None).returncode == 1


def test_a_collective_that_all_entered_hangs_though_no_range_is_open(recorded):
    assert {"hang", "collective_mismatch"} <= alarms(recorded.report("hang_between_steps:2")).keys()
    # That one's collective has ended, so its ranks stand in their own code.
    assert alarms(recorded.report("killed_while_idle:2"))["hang"]["cause"] == "own_code"


def test_a_host_runs_ahead_of_a_pending_collective_until_its_queue_is_full(recorded):
    early, late = recorded.facts("runs_ahead:2")
    assert late["launched"] == 1024
    assert early["total"] == late["total"] == 2 * (4 + 1500)


@pytest.mark.parametrize("flags", [["--no-cupti"], ["--steps", "1:3"]], ids=["no_cupti", "outside_window"])
def test_hangs_have_their_cause_without_kernels(flags, tmp_path):
    expected = {
        "hang_in_dataset:3": ("never_called", [1]),
        "hang_in_allreduce:2": ("never_called", [1]),
        "hang_between_steps:2": ("mismatch", []),
    }
    launch = Launch(tmp_path, list(expected), flags, device="cuda")
    hangs = {label: alarms(launch.report(label))["hang"] for label in expected}
    assert {label: (hang["cause"], hang["ranks"]) for label, hang in hangs.items()} == expected
    assert hangs["hang_in_dataset:3"]["phase"] == "data"


@pytest.mark.parametrize("loop", OVERFLOWS)
def test_an_overflow_is_named(loop, located):
    first = located.report(loop)["amp"]["overflows"][0]
    assert (first["step"], first["rank"], first["module"], first["pass"]) == (9, 1, "2", "forward")
    assert "tensors_not_measured" not in quality(located.report(loop))
