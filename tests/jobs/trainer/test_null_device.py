"""The trainer with `--device cuda` and NCCL, on the null device. Its times are made up."""

import concurrent.futures
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import AMPSCOPE, BUILD, ROOT, TRAINER, ampscope, quality, report, run
from support.hook import alarms, rows
from support.null_device import on_null_device
from support.trainer import losses_in, needs_trainer

pytestmark = [pytest.mark.alone, needs_trainer]
ON_TWO_GPUS = [TRAINER, "--nproc", 2, "--device", "cuda", "--threads", 1]


def check_demo(folder, prefix):
    output = run(
        *prefix, ROOT / "scripts" / "demo", BUILD, folder, "--device", "cuda", cwd=ROOT, timeout=600
    ).stdout
    result = report(folder / "run.db")
    assert len(result["steps"]) == 200 and all(step["compute_ns"] > 0 for step in result["steps"])
    assert result["amp"]["skipped"] > 0 and result["amp"]["applied"] > 80
    losses = losses_in(output)
    assert losses[-1] < 0.7 * losses[0]
    assert (folder / "report.html").stat().st_size > 0
    return result


def test_the_demo_runs_on_two_nccl_ranks(tmp_path):
    result = check_demo(tmp_path, on_null_device(tmp_path))
    assert (result["config"]["device"], result["config"]["backend"]) == ("cuda", "nccl")
    assert [(lane["rank"], lane["device"], lane["device_name"]) for lane in result["lanes"]] == [
        (rank, rank, "Null device") for rank in (0, 1)
    ]
    assert quality(result) == {}
    [(buckets, described, matched)] = rows(
        tmp_path / "run.db",
        "SELECT count(*), count(protocol), count(transfer_ns) FROM collectives WHERE bucket NOT NULL",
    )
    assert buckets == described == matched > 200


@pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="needs a GPU")
def test_the_demo_runs_on_a_real_gpu(tmp_path):
    assert check_demo(tmp_path, [])["config"]["device"] == "cuda"


def test_a_late_rank_and_an_overflow_are_named(tmp_path):
    faults = "--inject late:rank=1:phase=backward:ms=100"
    faults += " --inject nonfinite:rank=1:step=9:layer=hidden1:phase=forward"
    record = [AMPSCOPE, "record", "--locate-overflow", "-o", tmp_path / "run.db", "--"]
    run(*on_null_device(tmp_path), *record, *ON_TWO_GPUS, "--steps", 16, "--init-scale", 128, *faults.split())
    result = report(tmp_path / "run.db")
    assert (alarms(result)["straggler"]["rank"], alarms(result)["straggler"]["phase"]) == (1, "backward")
    assert [
        (each["step"], each["rank"], each["module"], each["pass"]) for each in result["amp"]["overflows"]
    ] == [(9, 1, "hidden1", "forward")]


def test_timing_its_steps_never_makes_the_trainer_wait(tmp_path):
    """From step 2 on: DDP waits in step 1, as it rebuilds its buckets."""
    job = [TRAINER, "--device", "cuda", "--threads", 1, "--steps", 12, "--loss-scale", 128]
    record = [AMPSCOPE, "record", "-o", tmp_path / "run.db", "--"]
    run(*on_null_device(tmp_path), *record, *job, env={"NULL_DEVICE_KERNEL_US": "2000"})
    calls = rows(
        tmp_path / "run.db",
        "SELECT text, count(*) FROM api_call_records c JOIN strings s ON s.id = name_id WHERE EXISTS "
        "(SELECT 1 FROM range_records r JOIN strings n ON n.id = r.name_id WHERE n.text = 'step' "
        "AND r.value > 1 AND c.start_ns BETWEEN r.start_ns AND r.end_ns) GROUP BY 1",
    )
    assert dict(calls)["cudaEventRecord"] >= 10 * 9
    assert not [name for name, _ in calls if "Synchronize" in name]


SWEEP = "--mode allreduce_sweep --max-size 1KiB --inject hang:rank=1:step=5 --collective"
HANGS = {
    "allreduce": "--inject hang:rank=1:step=5",
    "recv": "--balance auto --chunks 1 --inject hang:rank=1:step=5:phase=backward",
    "alltoall": f"{SWEEP} alltoall",
    "broadcast": f"{SWEEP} broadcast",
}


def stands_still(spool):
    """Whether both ranks have met, and then done nothing for longer than a hang takes."""
    try:
        ranks = report(spool)["unfinished"]
    except AssertionError:  # Nothing has been recorded yet.
        return False
    return len(ranks) == 2 and all(
        (each["last_sequence"] or 0) >= 3 and each["still_ns"] > 5e9 for each in ranks
    )


def record_until_it_hangs(folder, flags):
    command = [
        *on_null_device(folder),
        AMPSCOPE,
        "record",
        "-o",
        folder / "run.db",
        "--",
        *ON_TWO_GPUS,
        *flags.split(),
    ]
    job = subprocess.Popen(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "NULL_DEVICE_NCCL_VERSION": "23007"},
        start_new_session=True,
    )
    spool, deadline = folder / "run.db.spool", time.monotonic() + 120
    try:
        while job.poll() is None and time.monotonic() < deadline and not stands_still(spool):
            time.sleep(1)
        assert job.poll() is None, job.stdout.read()
    finally:
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)
        job.communicate()
    return spool


@pytest.fixture(scope="module")
def hung(tmp_path_factory):
    with concurrent.futures.ThreadPoolExecutor(len(HANGS)) as pool:
        return {
            op: pool.submit(record_until_it_hangs, tmp_path_factory.mktemp(op), flags)
            for op, flags in HANGS.items()
        }


@pytest.mark.parametrize("op", HANGS)
def test_a_hang_is_named(op, hung):
    spool = hung[op].result()
    hang = alarms(report(spool))["hang"]
    assert hang["rank"] == 1 and op in hang["message"]
    ampscope("report", "--fail-on", "hang", spool, expect=1)


RACE_TEST = "--mode race_test --hidden 64 --steps 5 --allreduce apex --message-size 1 --allreduce-streams 3"


def test_the_race_test_passes_and_no_two_streams_touch_the_same_bytes(tmp_path):
    slow = {"NULL_DEVICE_RACES": "1", "NULL_DEVICE_KERNEL_US": "1000"}
    result = run(*on_null_device(tmp_path), *ON_TWO_GPUS, *RACE_TEST.split(), env=slow)
    assert "race test passed" in result.stdout and "null device: race" not in result.stderr


def test_the_race_test_fails_on_a_device_that_computes_nothing(tmp_path):
    idle = {"NULL_DEVICE_ARITHMETIC": ""}
    result = run(*on_null_device(tmp_path), *ON_TWO_GPUS, *RACE_TEST.split(), env=idle, expect=1)
    assert "race test FAILED" in result.stdout
