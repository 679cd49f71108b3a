"""Jobs that fail at a seeded random rank and step: failing.py FOLDER FAULT[+SEED]...

Importing torch takes seconds, so each job is a fork of this process. As a launcher does, it stops the other
ranks once one has failed. Jobs that stand still are killed when standard input ends.
 Under torchrun, this is one rank of the one job that is named.
"""

import ctypes
import datetime
import json
import multiprocessing
import multiprocessing.connection
import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist

RANKS, STEPS = 3, 30


def planted_exception():
    raise ValueError("a sample is corrupt")


def planted_kill():
    os.kill(os.getpid(), signal.SIGKILL)


def planted_abort():
    os.abort()


def planted_hang():
    time.sleep(600)


def planted_gil():
    ctypes.PyDLL(None).sleep(600)


def planted_spin():
    while True:
        cycle = []
        cycle.append([cycle])


class SlowToSave:
    def __reduce__(self):
        time.sleep(600)


def planted_checkpoint():
    torch.save(SlowToSave(), os.devnull)


def planted_lost_data():
    raise RuntimeError("could not read a shard: Connection reset by peer")


def planted_swallowed():
    try:
        planted_exception()
    except ValueError:
        dist.destroy_process_group()
    sys.exit(0)


def planted_exit():
    sys.exit(0)


def planted_evaluation(model):
    with torch.no_grad():
        while True:
            model.eval()(torch.ones(4, 8))
            time.sleep(0.05)


FAULTS = {
    **{
        name: globals()[f"planted_{name}"]
        for name in ("exception", "kill", "abort", "hang", "gil", "checkpoint", "exit")
    },
    "lost_data": planted_lost_data,
    "swallowed": planted_swallowed,
    "hang_all": planted_hang,
    "spin_all": planted_spin,
    "startup": planted_exception,
}
STANDS_STILL = ("hang", "gil", "checkpoint", "evaluation", "spin")


def train(fault, culprit, bad_step, first_step=0, checkpoints=None):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(first_step, STEPS):
        loss = model(torch.ones(4, 8)).square().mean()
        if step == bad_step and (dist.get_rank() == culprit or fault.endswith("_all")):
            planted_evaluation(model.module) if fault == "evaluation" else FAULTS[fault]()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if checkpoints and step % 10 == 9 and dist.get_rank() == 0:
            torch.save(step + 1, checkpoints)


def run_rank(store, rank, fault, culprit, step):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    if fault == "startup" and rank == culprit:
        planted_exception()
    dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(minutes=5), RANKS, rank)
    train(fault, culprit, step)


def run_job(folder, label):
    fault = label.partition("+")[0]
    chance = random.Random(label)
    truth = {"rank": chance.randrange(RANKS), "step": chance.randrange(3, STEPS - 2)}
    ranks = [
        multiprocessing.Process(
            target=run_rank, args=(folder / f"{label}.store", rank, fault, *truth.values())
        )
        for rank in range(RANKS)
    ]
    for rank in ranks:
        rank.start()
    (folder / f"{label}.json").write_text(json.dumps({**truth, "pids": [rank.pid for rank in ranks]}))
    return ranks


def stop(ranks, how):
    for rank in ranks:
        if rank.is_alive():
            os.kill(rank.pid, how)
    for rank in ranks:
        rank.join()


def launch(folder, labels):
    standing = []
    for label in labels:
        ranks = run_job(folder, label)
        if label.startswith(STANDS_STILL):
            standing.append(ranks)
            continue
        multiprocessing.connection.wait([rank.sentinel for rank in ranks])
        time.sleep(0.3)
        stop(ranks, signal.SIGTERM)
    if standing:
        (folder / "standing").touch()
        sys.stdin.read()
        stop([rank for ranks in standing for rank in ranks], signal.SIGKILL)


def elastic(folder):
    """Rank 1 raises at step 14 of the first attempt, and the second resumes from the checkpoint of step 9."""
    attempt, checkpoints = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), folder / "checkpoint.pt"
    dist.init_process_group(
        "gloo", f"file://{folder}/store{attempt}", rank=int(os.environ["RANK"]), world_size=2
    )
    train("exception", 1, -1 if attempt else 14, torch.load(checkpoints) if attempt else 0, checkpoints)
    dist.barrier()


if __name__ == "__main__":
    torch.set_num_threads(1)
    if "TORCHELASTIC_RESTART_COUNT" in os.environ:
        elastic(Path(sys.argv[1]))
    else:
        launch(Path(sys.argv[1]), sys.argv[2:])
