"""make fuzz: fuzzes each reader in turn, on one core. The corpus and any failing input stay in build-fuzz."""

import argparse
import gzip
import json
import lzma
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from support import ROOT, ampscope, dumps, foreign, logs, nccl, snapshots

FUZZ = ROOT / "build-fuzz"
SPOOL = ROOT / "tests/inputs/spool/version-1.spool"
LOG = "".join(
    [
        foreign.apex(64) * 2,
        "[Rank 0] step=10, skipped=2, lr\nGrad overflow on iteration 3\n",
        "Reducing dynamic loss scale from 8 to 4\n",
        "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 8, reducing to 4\n",
        "AMP: overflow detected, setting scale to to 8\nAMP: skipping this batch\n",
        "num_updates=5, loss_scale=2\n",
        foreign.megatron(10, 8, 3) + "1: " + foreign.megatron(20, 4, 1, 1),
    ]
)
SCALER = [
    foreign.host("aten::_amp_foreach_non_finite_check_and_unscale_", 1800, 9, "cpu_op"),
    foreign.host("aten::item", 1820, 9, "cpu_op"),
    foreign.host("aten::_amp_update_scale_", 1960, 9, "cpu_op"),
    foreign.host("gloo:all_gather", 1100, 90, **{"Input Dims": [[8, 4]], "Input type": ["float"]}),
]
TRACE = foreign.kineto(foreign.training(2) + SCALER, world=2, indent=None)
RUN = [*logs.rows(3, 10), logs.Row(40, logs.NAN, logs.NAN)]
ENDINGS = [
    "[rank5]: RuntimeError: Rank 5, node a, device 5, iteration 41: Unexpected result nan",
    "Exception: Current loss scale already at minimum",
    "{'train_runtime': 80, 'train_steps_per_second': 0.5, 'epoch': 0.04}",
    "Jan  5 10:00:01 node python[7]: [pod/worker-3/main] using world size: 8",
]
EVENTS = """\
0: [rank1]: Traceback (most recent call last):
0: [rank1]:   File "a.py", line 9, in main
0: [rank1]: KeyError: 'a'
0: [rank1]: During handling of the above exception, another exception occurred:
0: [rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. total capacity of 8.00 GiB
a:1:2 [0] b.cc:9 NCCL WARN NET/IB : Got async event : port error
E0301 10:02:00.000000 1 api.py:869] failed (exitcode: -9) local_rank: 1 (pid: 77)
Root Cause (first observed failure):
  rank      : 1 (local_rank: 1)
srun: error: a: tasks 0,2-3: Killed
error: *** JOB 7 ON a CANCELLED AT 2026-03-01T10:02:00 DUE TO TIME LIMIT ***
[Sun Mar  1 10:01:00 2026] NVRM: Xid (PCI:0000:03:00): 79, pid=77, name=python
torch._dynamo hit config.recompile_limit (8)
successfully loaded checkpoint from /a at iteration 1
"""
OTHER_STEPS = """\
2026-03-01 10:00:00,100 - INFO - Epoch [1][ 50/100] time: 1m 2s data_time: 0.1 loss: 2.5
2026-03-01 10:01:00,100 - INFO - Epoch [2][ 10/100] time: 0:01:02 data_time: 0.1 loss: 1,234.5
[step=3/9,epoch=0]
    train/loss=nan
3 CUDA memory allocation retries.
"""
FAILED = "# nThread 1 maxBytes 99 step: 2(factor)\n1: b: Test NCCL failure a.cu:3 'x / '\n"
FAILED += "# Out of bounds values : 2\n"
RESULT = {"time": 9.0, "alg_bw": 7.0, "bus_bw": 7.0, "nwrong": 1}
NCCL_JSON = {
    "start_time": "",
    "args": ["all_reduce_perf"],
    "config": {"nthreads": 1, "ngpus": 2, "devices": [{"group": 0}]},
    "results": [{"size": 8, "type": "float", "redop": "sum", "out_of_place": RESULT, "in_place": RESULT}],
    "out_of_bounds": {"count": 1},
}
RCCL_JSON = [{"name": "AllReduce", "gpus": 2, "size": 8, "inPlace": 0, "time": 9, "busBw": 1, "wrong": "0"}]
CYCLES = [foreign.kineto(foreign.training(2)[part], indent=None) for part in (slice(7), slice(7, None))]
NCCL_LOGS = [
    nccl.host_log("a", more=["NCCL_IB_HCA set by environment to mlx5_0"]) + nccl.host_log("b", "NET/IB/0"),
    nccl.host_log("a", "NET/Socket/0") + nccl.host_log("b", "NET/Socket/0", ports=(), version="2.21.5"),
]
SEEDS = {
    "kineto": [TRACE, gzip.compress(TRACE), foreign.kineto(SCALER)],
    "log": [line.encode() for line in [LOG, *LOG.splitlines(), foreign.megatron(10, 8, 3) * 3]]
    + [logs.text_of(write(RUN) + ENDINGS).encode() for write in logs.WRITERS]
    + [dumps.watchdog_log([0, 1, 3], form).encode() for form in dumps.FORMS]
    + [text.encode() for text in (EVENTS, OTHER_STEPS, OTHER_STEPS + EVENTS + OTHER_STEPS)]
    + [text.encode() for text in NCCL_LOGS],
    "trainer-state": [logs.trainer_state(RUN).encode()],
    "nccl-tests": [(foreign.nccl_tests() + FAILED).encode(), foreign.nccl_tests(program="").encode()]
    + [nccl.pair_log("a", "b", ending=ending).encode() for ending in ("ends", "dies", "hangs")],
    "memory-snapshot": [pickle.dumps(snapshots.small_job().snapshot(), protocol) for protocol in (2, 4)],
    "nccl-tests-json": [json.dumps(each).encode() for each in (NCCL_JSON, RCCL_JSON)],
    "flight-recorder": [write(dumps.dump(rank=1, last=7, done=5)) for write in dumps.WRITERS.values()],
    "tensorboard": [logs.tensorboard(RUN, as_tensor) for as_tensor in (False, True)],
    "cycles": [b"\f".join(CYCLES)],
    "archive": [lzma.compress(b"log"), *(pack({"a/../b": b"log"}) for pack in logs.ARCHIVERS.values())],
    "spool": [path.read_bytes() for path in SPOOL.parent.glob("version-*.spool/*.events")],
    "nsys": [],
    "nvprof": [],
    "database": [],
}


def sample_database(reader):
    """The database that a reader's inputs edit."""
    path = FUZZ / f"{reader}.sample"
    path.unlink(missing_ok=True)
    if reader != "database":
        return foreign.write_database(
            path, foreign.nsys_tables() if reader == "nsys" else foreign.nvprof_tables()
        )
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(2):
            Path(folder, f"{rank}.json").write_bytes(
                foreign.kineto(foreign.training() + SCALER, rank + 8, 10)
            )
        Path(folder, "log").write_text(LOG)
        Path(folder, "nccl").write_text(foreign.nccl_tests())
        ampscope("import", folder, SPOOL, "-o", path)
    return path


def fuzz(reader, seconds, replay):
    corpus = FUZZ / "corpus" / reader
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[reader]):
        (corpus / f"seed-{index}").write_bytes(seed)
    flags = [] if SEEDS[reader] else [f"--base={sample_database(reader)}", "-max_len=128", "-len_control=0"]
    flags += [f"-max_total_time={seconds}", "-timeout=10", f"-artifact_prefix={FUZZ}/{reader}-"]
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(SPOOL / "manifest", scratch)
        command = [FUZZ / "tests/bin/fuzz_readers", f"--reader={reader}", f"--scratch={scratch}", *flags]
        command += ["--show=1", replay] if replay else [corpus]
        result = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
    lines = [line for line in result.stderr.splitlines() if not line.startswith("#") or "DONE" in line]
    print(
        f"{reader}:",
        *(lines if result.returncode else [line for line in lines if "DONE" in line]),
        sep="\n  ",
        flush=True,
    )
    return result.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="for each reader")
    parser.add_argument("--reader", choices=SEEDS, action="append")
    parser.add_argument("--replay", help="run this one input, and show its edits as SQL")
    options = parser.parse_args()
    passed = [fuzz(reader, options.seconds, options.replay) for reader in options.reader or SEEDS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
