"""Traces that the real PyTorch profiler and the real nsys make here, on the CPU."""

import json
import os
from pathlib import Path

import pytest
from support import TORCH_PYTHON, TRAINER, ampscope, find_nsys, quality, report, run
from support.trainer import needs_trainer

needs_nsys = pytest.mark.skipif(not find_nsys(), reason="needs nsys: run scripts/install-nsys")
JOB = [TRAINER, *f"--nproc 2 --device cpu --steps 9 --init-scale {2**24} --bucket-size 16KiB".split()]


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiled")
    run(TORCH_PYTHON, Path(__file__).with_name("profiled_job.py"), folder, env={"GLOO_SOCKET_IFNAME": "lo"})
    return lambda kind: report(*folder.glob(f"{kind}-*.json"))


def test_a_skip_shows_with_a_plain_optimizer(profiled):
    result = profiled("plain")
    outcomes = [(step["step"], step["outcome"]) for step in result["steps"]]
    assert outcomes == [(1, "applied"), (2, "skipped"), (3, "applied"), (4, "applied")] * 2
    assert result["amp"]["skipped"] == 1
    assert not {"damaged_events", "truncated_files"} & quality(result).keys()


def test_a_fused_optimizer_hides_it(profiled):
    result = profiled("fused")
    assert [step["outcome"] for step in result["steps"]] == ["unknown"] * 8
    assert (result["amp"]["skipped"], result["amp"]["verdict"]) == (None, "unknown")


def test_gloo_sizes_come_from_recorded_shapes(profiled):
    [row] = [row for row in profiled("plain")["bandwidth"] if row["op"] == "allreduce"]
    assert (row["bytes"], row["ranks"], row["count"], row["lower_bound"]) == (4 * (32 * 16 + 16), 2, 4, False)


def under_nsys(folder, *command):
    flags = ["-t", "nvtx", "--sample=none", "--cpuctxsw=none", "-o", folder / "run"]
    run(find_nsys(), "profile", *flags, *command)
    return folder / "run.nsys-rep"


def with_nsys_on_the_path(*arguments):
    return ampscope(*arguments, env={"PATH": f"{Path(find_nsys()).parent}:{os.environ['PATH']}"})


@needs_nsys
@needs_trainer
def test_the_trainer_reads_the_same_under_nsys_as_under_record(tmp_path):
    def facts(result):
        steps = [
            [step[key] for key in ("rank", "step", "outcome", "replays", "loss_scale", "loss")]
            for step in result["steps"]
        ]
        # Counts leave out warm-up, whose length depends on timing.
        sizes = {(row["op"], row["bytes"], row["ranks"], row["dtype"]) for row in result["bandwidth"]}
        return steps, sizes, result["amp"]["skipped"], result["amp"]["final_scale"], result["config"]

    output = ampscope("record", "-o", tmp_path / "run.db", "--", *JOB).stdout
    recorded = report(tmp_path / "run.db")
    assert recorded["amp"]["skipped"] == output.count(", skipped") > 0
    path = under_nsys(tmp_path, *JOB)
    assert facts(json.loads(with_nsys_on_the_path("report", "--format", "json", path).stdout)) == facts(
        recorded
    )

    with_nsys_on_the_path("export", path, "-o", tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    counter = [each["args"]["scale"] for each in events if each["ph"] == "C" and each["pid"] == 1]
    assert counter == [step["loss_scale"] for step in recorded["steps"] if step["rank"] == 0]


@needs_nsys
def test_the_real_nccls_payloads_and_the_printed_export_command(tmp_path):
    # With no communicator NCCL emits its range, and then returns an error.
    script = """
import ctypes, importlib.util
[folder] = importlib.util.find_spec("nvidia").submodule_search_locations
nccl = ctypes.CDLL(folder + "/nccl/lib/libnccl.so.2")
size, half, single = ctypes.c_size_t, 6, 7
nccl.ncclAllReduce(None, None, size(3_000_000_000), half, 0, None, None)
nccl.ncclBroadcast(None, None, size(10), single, 0, None, None)
"""
    if run(TORCH_PYTHON, "-c", script, expect=None).returncode != 0:
        pytest.skip("needs NCCL's wheel beside PyTorch")
    folder = tmp_path / "it's here"
    folder.mkdir()
    path = under_nsys(tmp_path, TORCH_PYTHON, "-c", script).rename(folder / "run.nsys-rep")
    message = ampscope("report", path, expect=2, env={"PATH": str(folder)}).stderr
    run(
        "sh",
        "-c",
        message[message.index("nsys export") :],
        env={"PATH": f"{Path(find_nsys()).parent}:{os.defpath}"},
    )
    # The report and its export are one process, however they are named.
    for inputs in ([folder / "run.sqlite"], [folder], sorted(folder.iterdir())):
        sizes = [(row["op"], row["bytes"], row["count"]) for row in report(*inputs)["bandwidth"]]
        assert sizes == [("allreduce", 6_000_000_000, 1), ("broadcast", 40, 1)]
