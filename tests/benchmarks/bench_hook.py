"""What the Python hook adds, beside torch.profiler: bench_hook.py [steps|calls|instructions]...

Tools take turns, so that a change in the machine's speed falls on all alike, and a second bare job shows how
far the noise goes. A figure is the median over the rounds of the median excess over the bare job.

Two equal processes differ by more than the hook adds to a long step. So there one process runs them all, and
its bare steps have the probes suspended and DDP's relay taken out. For calls and instructions each tool has
a process of its own, so these also count what a suspended probe costs.

NCCL's path through the hook is timed on the null device, with CUPTI off, since that device's CUPTI is not
the real one. Its exchanges between ranks are far noisier than the hook's cost, so one process runs each case:
with a backend that sends nothing or, since DDP's Reducer refuses that, as a group of one.
Instructions are counted by Valgrind's callgrind, in all threads of rank 0.
"""

from __future__ import annotations

import collections
import contextlib
import operator
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from support import AMPSCOPE, TORCH_PYTHON, quality, report, run
from support.goals import Goals
from support.hook import CACHE_BYTECODE, rows
from support.null_device import on_null_device

JOB = Path(__file__).with_name("hook_job.py")
# The first step of a turn finds the caches full of another process, and is not timed.
STEPS_IN_TURN = 5
BARE, AGAIN, HOOK, PROFILER = "none", "none, again", "record", "torch.profiler"
STEP_S, CALLS, ROUNDS = 0.2, 100, 3
# No step from here on is sampled, up to step 49.
FIRST_ORDINARY_STEP = 21
# Without this, each process's step depends by several percent on when malloc hands memory back.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
# Valgrind takes thirty times as long over fused multiply-adds. What a tool adds does not depend on them.
WITHOUT_FMA = ("MKL_CBWR=COMPATIBLE", "ATEN_CPU_CAPABILITY=default", "ONEDNN_MAX_CPU_ISA=SSE41")
COUNTER = """
#include <valgrind/callgrind.h>
void begin(void) { CALLGRIND_START_INSTRUMENTATION; CALLGRIND_ZERO_STATS; }
void end(void) { CALLGRIND_DUMP_STATS; }
void rest(void) { CALLGRIND_STOP_INSTRUMENTATION; }
"""


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    ranks: int = 1
    # For a figure that misses its goal: what was measured, and room for the noise between two bare jobs.
    limit: float | None = None
    backend: str = "gloo"
    # A step of each kind that is sampled, and the share of a long run's steps that it stands for.
    sampled: dict[int, float] = field(default_factory=dict)


LONG_STEPS = [
    Case("long_ddp", "DDP", limit=0.08, backend="nccl"),
    Case("long_fsdp", "FSDP2", limit=0.025, backend="idle"),
    Case("long_deepspeed", "DeepSpeed", limit=0.05, backend="idle"),
    Case("long_pipeline", "A pipeline", limit=0.14, backend="idle"),
]
CALL_KINDS = [
    Case("plain_calls", "all_reduce on NCCL", backend="idle"),
    Case("asynchronous_calls", "The same with async_op and wait()", backend="idle"),
    Case("functional_calls", "The functional all_reduce on NCCL", backend="idle"),
    Case("bucket_calls", "A bucket of DDP's on NCCL", limit=110, backend="nccl"),
    Case("plain_calls", "all_reduce on Gloo"),
    Case("asynchronous_calls", "The same with async_op and wait()"),
]
# With the goal in thousands.
SMALL_STEPS = [
    (Case("small_ddp", "DDP on one rank", 1, sampled={150: 0.001, 200: 0.001, 300: 0.009}), 555),
    # Step 100 is of the dearest kind, and stands for the cheaper one too.
    (Case("small_fsdp", "FSDP2 on two ranks", 2, sampled={50: 0.001, 100: 0.01}), 1_395),
]


class Job:
    def __init__(self, case, tool, folder, stack, prefix=()):
        self.case, self.database = case, folder / "run.db" if tool == HOOK else None
        command = [*prefix, TORCH_PYTHON, JOB, case.name, case.backend, str(case.ranks)]
        if self.database:
            command = [AMPSCOPE, "record", "--no-cupti", "-o", self.database, "--", *command]
        if case.backend != "gloo":
            command = [*on_null_device(tempfile.mkdtemp(dir=folder)), *command]
        env = {**os.environ, **STEADY_HEAP, **CACHE_BYTECODE, "TMPDIR": str(folder)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = stack.enter_context(subprocess.Popen(command, text=True, env=env, **pipes))
        # Last in, so first out: a job ends when its input does.
        stack.callback(self._process.stdin.close)
        self.steps = self.hooked_steps = 0
        self.switch_to(tool)

    def switch_to(self, tool):
        self.tool = tool
        print(tool, file=self._process.stdin, flush=True)

    def run(self, size, steps, counter=""):
        """The seconds of each step, by its number."""
        print(size, steps, counter, file=self._process.stdin, flush=True)
        seconds = self._process.stdout.readline().split()
        assert len(seconds) == steps, f"this job has ended: {self._process.args}"
        self.steps += steps
        self.hooked_steps += steps if self.tool == HOOK else 0
        return dict(enumerate(map(float, seconds), self.steps - steps))

    def skip_to(self, step):
        if step > self.steps:
            self.run(0, step - self.steps)

    def finish(self):
        """The digest of its weights."""
        digest, _ = self._process.communicate()
        if self.database:
            assert "hook_failed" not in quality(report(self.database))
        if self.database and not self.case.sampled:
            query = "SELECT count(*) FROM collective_call_records WHERE witness = 'annotation'"
            each = rows(self.database, query)[0][0] / self.case.ranks / self.hooked_steps
            assert 0.95 * CALLS <= each <= 1.2 * CALLS, f"a step has {each} collectives"
        return digest


@contextlib.contextmanager
def jobs_of(case, tools, prefix=lambda folder: ()):
    with tempfile.TemporaryDirectory() as temporary, contextlib.ExitStack() as stack:
        folder = Path(temporary)
        yield folder, {tool: Job(case, tool, folder, stack, prefix(folder)) for tool in tools}


def excesses(seconds):
    """The bare job's median step, and each other tool's median excess over the bare step of the same turn."""
    added = {tool: statistics.median(map(operator.sub, own, seconds[BARE])) for tool, own in seconds.items()}
    return {**added, BARE: statistics.median(seconds[BARE])}


def in_turns(tools, turns):
    return [tools[(turn + place) % len(tools)] for turn in range(turns) for place in range(len(tools))]


def time_long_steps(case, with_profiler):
    seconds = collections.defaultdict(list)
    with jobs_of(case, [HOOK]) as (_, jobs):
        job, size = jobs[HOOK], 500
        job.skip_to(FIRST_ORDINARY_STEP)
        job.switch_to(BARE)
        # A step's time is nearly linear in its size.
        empty = statistics.median(job.run(0, 3).values())
        for _ in range(2):
            size = round(size * (STEP_S - empty) / (statistics.median(job.run(size, 3).values()) - empty))
        for tool in in_turns([BARE, AGAIN, HOOK], 27) + [PROFILER] * (5 if with_profiler else 0):
            if tool != job.tool:
                job.switch_to(tool)
            seconds[tool] += job.run(size, 1).values()
        job.finish()
    return excesses(seconds)


def time_calls(case, with_profiler):
    tools, seconds = [BARE, AGAIN, HOOK] + [PROFILER] * with_profiler, collections.defaultdict(list)
    with jobs_of(case, tools) as (_, jobs):
        for job in jobs.values():
            job.skip_to(FIRST_ORDINARY_STEP)
        for tool in in_turns(tools, 5):
            seconds[tool] += list(jobs[tool].run(0, STEPS_IN_TURN).values())[1:]
        digests = {tool: job.finish() for tool, job in jobs.items()}
    assert len(set(digests.values())) == 1, f"the weights differ: {digests}"
    return excesses(seconds)


def over_rounds(time_round, case):
    """torch.profiler's cost is far above the noise, so one round does for it."""
    rounds = [time_round(case, with_profiler=each == 0) for each in range(ROUNDS)]
    return {tool: statistics.median(each[tool] for each in rounds if tool in each) for tool in rounds[0]}


def report_steps(goals):
    print(f"Time added to a step of {STEP_S * 1e3:.0f} ms with {CALLS} collectives:")
    for case in LONG_STEPS:
        seconds = over_rounds(time_long_steps, case)
        others = "; ".join(f"{tool} {seconds[tool] / STEP_S:+.1%}" for tool in (AGAIN, PROFILER))
        name = f"  {case.title} ({seconds[BARE] * 1e3:.0f} ms; {others})"
        goals.at_most(name, seconds[HOOK] / STEP_S, goal=0.01, limit=case.limit, form="{:+.1%}")


def report_calls(goals):
    print("Time added to a collective:")
    for case in CALL_KINDS:
        added = {tool: each / CALLS * 1e6 for tool, each in over_rounds(time_calls, case).items()}
        others = "; ".join(f"{tool} {added[tool]:+.1f}" for tool in (AGAIN, PROFILER))
        goals.at_most(f"  {case.title} ({others})", added[HOOK], goal=10, limit=case.limit, form="{:+.1f} us")


def count_instructions(case, tool):
    """Of the sampled steps and of a few ordinary ones, by their numbers."""

    def valgrind(folder):
        out = f"--callgrind-out-file={folder}/counts.%p"
        return ["env", *WITHOUT_FMA, "valgrind", "--tool=callgrind", "--instr-atstart=no", out]

    steps = sorted(case.sampled)
    with jobs_of(case, [tool], valgrind) as (folder, jobs):
        counter = folder / "counter.so"
        run("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", counter, input=COUNTER)
        numbers = []
        for step in steps:
            jobs[tool].skip_to(step - 2)
            numbers += jobs[tool].run(0, STEPS_IN_TURN, counter)
        jobs[tool].finish()
        rank_0 = min(folder.glob("counts.*.1"), key=lambda path: int(path.suffixes[0][1:])).stem
        texts = [(folder / f"{rank_0}.{index + 1}").read_text() for index in range(len(numbers))]
    counts = {
        step: int(re.search(r"^totals: (\d+)", text, re.MULTILINE)[1]) for step, text in zip(numbers, texts)
    }
    return {step: count for step, count in counts.items() if step + 2 not in steps}


def thousands_added(case, counts, bare):
    """To an ordinary step, with each kind of sampled step averaged in as often as a long run has it."""
    excess = {step: (counts[step] - bare[step]) / 1000 for step in bare}
    ordinary = statistics.median(each for step, each in excess.items() if step not in case.sampled)
    return ordinary + sum(share * (excess[step] - ordinary) for step, share in case.sampled.items())


def report_instructions(goals):
    if not shutil.which("valgrind"):
        return print("Instructions are not counted, because valgrind is not installed.")
    print("Instructions added to a step of a small transformer, in thousands:")
    for case, goal in SMALL_STEPS:
        with ThreadPoolExecutor(2) as pool:
            bare, hooked, profiled = pool.map(count_instructions, [case] * 3, [BARE, HOOK, PROFILER])
        name = f"  {case.title} ({PROFILER} {thousands_added(case, profiled, bare):,.0f})"
        goals.at_most(name, thousands_added(case, hooked, bare), goal=goal, limit=case.limit, form="{:,.0f}")


def main():
    goals = Goals()
    parts = {"steps": report_steps, "calls": report_calls, "instructions": report_instructions}
    for name in sys.argv[1:] or parts:
        parts[name](goals)
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
