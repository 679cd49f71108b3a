"""What the Python hook adds to a step of 20 ms, beside torch.profiler on the same job.

One process for each tool stays alive, and they take turns to run a few steps, so that a change in the
machine's speed falls on all alike. Two equal processes still differ by a few percent for as long as they
live, so each round starts new ones. A tool's figure is the median over the rounds of its median ratio to
the bare job.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import AMPSCOPE, TORCH_PYTHON, report
from support.hook import CACHE_BYTECODE

STEP_S = 0.020
ROUNDS = 15
TURNS = 30
WARM_UP_TURNS = 5
STEPS_IN_TURN = 2
LIMIT = 0.02


def job(profiled):
    """For each line of input, runs steps with that batch size and prints the time of the last."""
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    blocks = [torch.nn.TransformerEncoderLayer(64, 4, 256, dropout=0, batch_first=True) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*blocks))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    scaler = torch.amp.GradScaler("cpu")
    with torch.profiler.profile() if profiled else contextlib.nullcontext():
        for line in sys.stdin:
            batch = torch.randn(int(line), 16, 64)
            for _ in range(STEPS_IN_TURN):
                start = time.perf_counter()
                optimizer.zero_grad()
                scaler.scale(model(batch).square().mean()).backward()
                scaler.step(optimizer)
                scaler.update()
            print(time.perf_counter() - start, flush=True)
        # The profiler would now take minutes over its events.
        os._exit(0)


def turn(process, batch):
    print(batch, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def largest_batch(process):
    """Whose step still takes less than STEP_S."""
    batch = 1
    while statistics.median(turn(process, batch + 1) for _ in range(10)) < STEP_S:
        batch += 1
    return batch


def run_round(folder, batch):
    """Each tool's step times, and the batch size, which the first round chooses."""
    command = [TORCH_PYTHON, __file__, "job"]
    commands = {
        "none": command,
        "none, again": command,
        "ampscope": [AMPSCOPE, "record", "-o", folder / "run.db", "--", *command],
        "--locate-overflow": [
            AMPSCOPE,
            "record",
            "-o",
            folder / "located.db",
            "--locate-overflow",
            "--",
            *command,
        ],
        "torch.profiler": [*command, "profiled"],
    }
    # Without this, each process's step depends by several percent on when malloc hands memory back.
    env = {**os.environ, "MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
    env |= CACHE_BYTECODE
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    with contextlib.ExitStack() as stack:
        jobs = {
            name: stack.enter_context(subprocess.Popen(words, **pipes)) for name, words in commands.items()
        }
        # Last in, so first out: a job ends when its input does.
        for process in jobs.values():
            stack.callback(process.stdin.close)
            for _ in range(WARM_UP_TURNS):
                turn(process, 1)
        batch = batch or largest_batch(jobs["none"])
        times = {name: [] for name in jobs}
        names = list(jobs)
        for index in range(TURNS):
            for name in names[index % len(names) :] + names[: index % len(names)]:
                times[name].append(turn(jobs[name], batch))

    recorded = len(report(folder / "run.db")["steps"])
    assert recorded == (TURNS + WARM_UP_TURNS) * STEPS_IN_TURN, f"only {recorded} steps were recorded"
    return times, batch


def main():
    # On one core, what the recorder's own threads use counts too.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rounds, batch = [], None
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as temporary:
            times, batch = run_round(Path(temporary), batch)
        rounds.append(times)

    step = statistics.median(each for times in rounds for each in times["none"])
    print(f"A step of {step * 1e3:.1f} ms. The median and the quartiles of {ROUNDS} rounds of {TURNS} turns:")
    extra = {}
    for name in list(rounds[0])[1:]:
        ratios = [statistics.median(a / b for a, b in zip(times[name], times["none"])) for times in rounds]
        low, extra[name], high = (ratio - 1 for ratio in statistics.quantiles(ratios, n=4))
        print(f"  {name:20} {extra[name]:+.1%} ({low:+.1%} to {high:+.1%})")
    return f"ampscope adds more than {LIMIT:.0%}" if extra["ampscope"] > LIMIT else 0


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        job(profiled="profiled" in sys.argv)
    sys.exit(main())
