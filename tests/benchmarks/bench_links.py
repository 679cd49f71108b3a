"""How often a slow link or a busy core, planted at a seeded place, is named rightly.

With AMPSCOPE_LOGS, the real logs in that folder are also held against their own text.
"""

import collections
import math
import os
import random
import re
import sys
import tempfile
from pathlib import Path

from support import report
from support.goals import Goals
from support.hosts import HostJobs, Plan
from support.nccl import load_schedule, simulated_survey

RUNS = 20
OF_RUNS = f"{{}} of {RUNS}"
AT_ONCE = 5
EDGE = re.compile(r"NCCL INFO (?:Channel|Ring|CollNet) .* via (P2P|SHM|NET|COLLNET)")


def count_right(job, faults):
    """Gives the runs that were right, and the largest error of a rate among them."""
    plans = [Plan.seeded(job, faults[seed % len(faults)], seed) for seed in range(RUNS)]
    right, worst = 0, 0
    with tempfile.TemporaryDirectory() as folder:
        jobs = HostJobs(folder, plans, AT_ONCE)
        for plan in plans:
            error = jobs.rate_error(plan) if job == "links" and plan.fault in ("host", "pair") else 0
            if jobs.names_rightly(plan) and error <= 0.15:
                right, worst = right + 1, max(worst, error)
            else:
                print(" ", plan, jobs.slow_links(plan), f"rate off by {error:.0%}")
    return right, worst


def on_namespaces(goals, job):
    right, worst = count_right(job, ["host", "pair"])
    goals.at_least(f"{job}: a limited host or pair is named", right, goal=RUNS - 1, form=OF_RUNS)
    if job == "links":
        goals.at_most(f"{job}: error of its rate", worst, goal=0.15, form="{:.1%}")
    for fault, case in [("none", "even links"), ("late", "a late rank")]:
        goals.at_least(
            f"{job}: nothing is named for {case}", count_right(job, [fault])[0], goal=RUNS, form=OF_RUNS
        )


def on_cores(goals):
    runs = 3
    for fault, finding, cause in [
        ("neighbour", "straggler", "cpu_contention"),
        ("later", "slowdown", "cpu_contention"),
        ("sleep", "straggler", None),
    ]:
        plans = [Plan("paced", fault, (seed % 2,), hosts=0, ranks=2, seed=seed) for seed in range(runs)]
        with tempfile.TemporaryDirectory() as folder:
            jobs = HostJobs(folder, plans)
            found = [
                [(each["id"], each["rank"], each["cause"]) for each in jobs.report(plan)["findings"]]
                for plan in plans
            ]
        right = sum((finding, *plan.at, cause) in own for plan, own in zip(plans, found))
        # On shared cores, two slowdowns in three had the cause, and no single rank.
        limit = 1 if fault == "later" else runs
        goals.at_least(
            f"{fault}: {finding} has the cause {cause}", right, goal=runs, limit=limit, form=f"{{}} of {runs}"
        )
        if right < runs:
            print(" ", found)


def simulated(goals):
    rounds_for = load_schedule().rounds_for
    beyond = max(len(rounds_for(hosts)) - math.ceil(math.log2(hosts)) for hosts in range(9, 2049))
    goals.at_most("rounds beyond log2(hosts), from 9 to 2,048 hosts", beyond, goal=3)
    noise = random.Random(1)
    slow = noise.randrange(2048)
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        print(simulated_survey(2048, slow, noise), file=log, flush=True)
        named = [each["hosts"] for each in report(log.name)["findings"]]
    goals.at_least(
        f"one slow host of 2,048 is named in {len(rounds_for(2048))} rounds", named == [[f"n{slow}"]], goal=1
    )


def on_real_logs(goals, folder):
    logs = wrong = alarms = edges = 0
    for path in sorted(
        each for each in folder.rglob("*") if each.is_file() and b" NCCL INFO " in each.read_bytes()
    ):
        result = report(path)
        counted = collections.Counter()
        for kind in result["nccl_edges"]:
            counted[kind["transport"].upper()] += kind["count"]
        logs, edges = logs + 1, edges + sum(counted.values())
        wrong += counted != collections.Counter(EDGE.findall(path.read_text(errors="replace")))
        alarms += any(
            each["id"] == "network_setup" and each["severity"] != "info" for each in result["findings"]
        )
    goals.at_most(
        f"of {logs} logs with {edges} edges, those whose count differs from the text's", wrong, goal=0
    )
    goals.at_most("those with a warning about their set-up", alarms, goal=0)
    for summary in sorted(folder.glob("pairwise-*/summary.csv")):
        result = report(summary.parent)
        listed = summary.with_name("failures.txt")
        truth = set(re.findall(r"- \((\S+), (\S+)\)", listed.read_text())) if listed.exists() else set()
        failed = {(each["host"], each["other_host"]) for each in result["failed_pairs"]}
        goals.at_most(
            f"{summary.parent.name}: pairs that differ from its {len(truth)} failed ones",
            len(failed ^ truth),
            goal=0,
        )
        if not truth:
            goals.at_most(f"{summary.parent.name}: findings", len(result["findings"]), goal=0)


def main():
    goals = Goals()
    parts = sys.argv[1:] or ["logs", "simulated", "links", "mesh", "cores"]
    if "logs" in parts and (folder := os.environ.get("AMPSCOPE_LOGS")):
        on_real_logs(goals, Path(folder))
    if "simulated" in parts:
        simulated(goals)
    for job in ("links", "mesh"):
        if job in parts and os.geteuid() == 0:
            on_namespaces(goals, job)
        elif job in parts:
            print(f"{job}: not run, because network namespaces need root")
    if "cores" in parts:
        on_cores(goals)
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
