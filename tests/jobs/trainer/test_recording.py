"""What the trainer tells a profiler, read back from real recordings."""

import contextlib
import os
import sqlite3
import statistics
from collections import Counter

import pytest
from support import AMPSCOPE, TRAINER, ampscope
from support.trainer import assert_identical, needs_trainer, part, train

pytestmark = [pytest.mark.alone, needs_trainer]

JOB = (
    "--steps 9 --accumulate 2 --batch-norm --dropout 0.1 --bucket-size 16KiB --comm-dtype bf16 "
    f"--init-scale {2**24} --on-overflow replay --max-replays 2 --check --prof 2:4"
)


def query(path, sql, *values):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(sql, values).fetchall()


def record(folder, flags, **options):
    path = folder / "run.db"
    result = ampscope(
        "record", "-o", path, "--", TRAINER, "--nproc", 2, "--device", "cpu", *flags.split(), **options
    )
    return path, result


def ranges(path, rank, name):
    """(start, end) pairs."""
    sql = "SELECT start_ns, start_ns + duration_ns FROM ranges WHERE rank = ? AND name = ? ORDER BY 1"
    return query(path, sql, rank, name)


def buckets(path, step):
    sql = """SELECT bytes, group_name FROM collectives
             WHERE rank = 0 AND step = ? AND bucket >= 0 ORDER BY bucket"""
    return query(path, sql, step)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded") / "run.db"
    return path, *train(JOB, ranks=2, under=[AMPSCOPE, "record", "-o", path, "--"])


def test_recording_leaves_the_weights_bit_identical(recorded):
    assert_identical(recorded[1], train(JOB, ranks=2)[0])


def test_every_attempt_and_phase_is_annotated(recorded):
    path, _, output = recorded
    replays, skips = output.count(", replaying"), output.count(", skipped")
    assert replays > 0
    assert skips > 0
    attempts = 9 + replays
    phases = {"step": 9, "data": 9, "replay": replays, "forward": 2 * attempts, "backward": 2 * attempts}
    for rank in range(2):
        assert {name: len(ranges(path, rank, name)) for name in phases} == phases
        assert len(ranges(path, rank, "optimizer")) == attempts
        outcomes = Counter(query(path, "SELECT outcome FROM updates WHERE rank = ?", rank))
        assert outcomes == {("applied",): 9 - skips, ("skipped",): skips, ("replayed",): replays}
        assert query(path, "SELECT count(*) FROM overflows WHERE rank = ?", rank) == [(replays + skips,)]
    assert (
        query(path, "SELECT scale, next_scale FROM updates WHERE step = 0 AND attempt = 1")
        == [(2**23, 2**22)] * 2
    )


def test_the_configuration_is_recorded(recorded):
    settings = dict(query(recorded[0], "SELECT key, value FROM settings WHERE scope = 'config' AND rank = 1"))
    expected = {"allreduce": "ddp", "bucket_size": "16384", "comm_dtype": "bf16", "samples_per_step": "64"}
    assert settings.items() >= expected.items()
    assert query(recorded[0], "SELECT count(*) FROM setting_records WHERE key = 'opt_level'") == [(4,)], (
        "--prof repeats it"
    )


def test_ranks_number_their_collectives_alike(recorded):
    sql = "SELECT sequence, group_name, op, bytes, dtype, bucket FROM collectives WHERE rank = ? ORDER BY 1"
    calls = query(recorded[0], sql, 0)
    assert calls == query(recorded[0], sql, 1)
    assert [call[0] for call in calls] == list(range(len(calls)))


def test_buckets_follow_the_gradients_and_are_reduced_once_a_step(recorded):
    path, saved, _ = recorded
    sql = """SELECT g.step, s.text, g.bytes FROM gradient_records g JOIN strings s ON s.id = g.name_id
             JOIN processes p ON p.id = g.process_id WHERE p.rank = 0 ORDER BY g.time_ns"""
    gradients = query(path, sql)
    sizes = {name: 2 * weight.size for name, weight in part(saved, "weight").items()}
    assert sorted(gradients) == sorted((step, *size) for step in range(3, 8) for size in sizes.items())

    # The cap counts fp32 bytes, and a bucket closes on reaching it.
    expected = [0]
    for _, _, size in gradients[: len(sizes)]:
        if 2 * expected[-1] >= 16384:
            expected.append(0)
        expected[-1] += size
    assert len(expected) >= 3
    [(step,)] = query(path, "SELECT max(step) FROM steps WHERE replays = 0")
    assert [size for size, _ in buckets(path, step)] == expected


def test_checksums_name_the_first_step_that_differs(tmp_path):
    path, result = record(tmp_path, "--steps 5 --check --inject diverge:rank=1:step=3", expect=1)
    assert "weights differ after step 3" in result.stderr
    sql = "SELECT count(DISTINCT value), sum(agrees) FROM checksum_records GROUP BY step ORDER BY step"
    assert query(path, sql) == [(1, 2)] * 3 + [(2, 0)] * 2
    assert query(path, "SELECT count(DISTINCT value) FROM checksum_records") == [(7,)]


@pytest.mark.parametrize("strategy", ["ddp", "apex", "delay", "flat", "horovod"])
def test_a_late_rank_is_late_in_its_phase_and_its_peer_is_blocked(tmp_path, strategy):
    phases = ["data", "forward", "backward", "optimizer"]
    faults = " ".join(
        f"--inject late:rank=1:step={2 * i + 1}:phase={name}:ms=100" for i, name in enumerate(phases)
    )
    path, _ = record(tmp_path, f"--steps 9 --allreduce {strategy} {faults}")
    for i, name in enumerate(phases):
        start, end = ranges(path, 1, name)[2 * i + 1]
        assert end - start >= 100e6

    # Rank 0 cannot leave a backward pass before rank 1 has begun it, and says that it was waiting.
    blocked = ranges(path, 0, "blocked")
    for step in (1, 3, 8):
        begin, end = ranges(path, 0, "backward")[step]
        late = ranges(path, 1, "backward")[step][0]
        assert end > late
        [(launched,)] = query(
            path, "SELECT max(launch_ns) FROM collectives WHERE rank = 0 AND step = ?", step
        )
        assert late < launched or any(begin < start < end and stop > late for start, stop in blocked)


def test_a_reduction_after_backward_overlaps_nothing_even_on_one_core(tmp_path):
    """There, Gloo's thread runs inside the call that launches it."""
    core = {min(os.sched_getaffinity(0))}
    path, _ = record(
        tmp_path, "--steps 20 --allreduce delay", preexec_fn=lambda: os.sched_setaffinity(0, core)
    )
    shares = query(path, "SELECT 1.0 * overlapped_ns / (overlapped_ns + exposed_comm_ns) FROM steps")
    assert statistics.median(share for (share,) in shares) < 0.2


def test_triggers_close_buckets_that_take_turns_on_the_groups(tmp_path):
    flags = (
        "--allreduce apex --trigger-params head.weight,hidden1.weight,hidden0.weight --allreduce-streams 3"
    )
    path, _ = record(tmp_path, f"--steps 2 --opt-level O0 {flags}")
    # Without autocast's casts, each layer's bias arrives just before its weight.
    elements = [256 * 65, 64 * 65, 64 * 129, 256 * 8]
    assert buckets(path, 1) == [(4 * count, f"stream{i % 3}") for i, count in enumerate(elements)]


def test_fusion_stays_under_its_threshold(tmp_path):
    path, _ = record(tmp_path, "--steps 2 --allreduce horovod --fusion-threshold 70KiB --cycle-time 300")
    sizes = [size for size, _ in buckets(path, 1)]
    assert sum(sizes) == 4 * 31104
    assert max(sizes) <= 70 * 1024
    assert len(sizes) < 7, "none of the seven gradients was fused"


def test_the_sweep_records_each_size(tmp_path):
    path, result = record(tmp_path, "--mode allreduce_sweep --steps 3 --max-size 5KiB --comm-dtype fp16")
    sql = "SELECT bytes, count(*) FROM collectives WHERE dtype = 'fp16' GROUP BY bytes"
    assert query(path, sql) == [(1024, 6), (2048, 6), (4096, 6)]
    assert query(path, "SELECT DISTINCT value FROM settings WHERE key = 'mode'") == [("allreduce_sweep",)]
    assert [line.split()[0] for line in result.stdout.splitlines()[1:4]] == ["1024", "2048", "4096"]


def test_a_hang_ends_at_the_timeout_and_leaves_its_ranges_open(tmp_path):
    path, result = record(tmp_path, "--inject hang:rank=1:step=2:phase=forward --timeout 4", expect=1)
    assert "took longer than --timeout" in result.stderr
    found = query(path, "SELECT rank, name FROM ranges WHERE open ORDER BY rank, start_ns")
    assert found == [(0, "step"), (0, "backward"), (0, "blocked"), (1, "step"), (1, "forward")]
