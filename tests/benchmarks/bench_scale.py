"""CPU time and peak memory of the commands that read, on runs with many ranks, steps or collectives.

Arguments choose parts: ranks, steps, week, wide, peer, and from long_runs.py recording, watch and report.
week, wide and recording need 20 GB in TMPDIR.
"""

import sys
import tempfile
from pathlib import Path

from bench_import import beside_the_peer
from long_runs import long_recording, wide_report, wide_watch
from support import AMPSCOPE, TEST_PROGRAMS, run
from support.cost import measure
from support.goals import Goals

MOST_GROWTH = 24  # Of CPU time, for 16 times the ranks.


def reading_costs(folder, ranks, steps, collectives, rounds=1):
    source = folder / "simulated.db"
    run(TEST_PROGRAMS / "simulated_run", source, ranks, steps, collectives, timeout=1800)
    commands = {
        "report": ["report", source, "-o", folder / "report.txt"],
        "report, HTML": ["report", source, "-o", folder / "report.html"],
        "import": ["import", source, "-f", "-o", folder / "copy.db"],
        "compare": ["compare", source, source, "-o", folder / "compare.txt"],
    }
    print(f"{ranks:,} ranks of {steps:,} steps with {collectives} collectives each", flush=True)
    costs = {}
    for name, arguments in commands.items():
        costs[name] = measure(AMPSCOPE, *arguments, rounds=rounds)
        print(f"  {name:14} {costs[name]}", flush=True)
    for database in folder.glob("*.db"):
        database.unlink()
    return costs


def recording_cost(folder, steps, collectives):
    database = folder / "recorded.db"
    cost = measure(
        AMPSCOPE,
        "record",
        "--detail",
        "all",
        "-o",
        database,
        "--",
        TEST_PROGRAMS / "long_job",
        steps,
        collectives,
    )
    database.unlink()
    print(f"  {'record':14} {cost}", flush=True)
    return cost


def judge_memory(goals, costs, megabytes):
    goals.at_most("  most memory", max(cost.megabytes for cost in costs), goal=megabytes, form="{:.0f} MB")


def many_ranks(folder, goals):
    few, many = (reading_costs(folder, ranks, 4, 5, rounds=3) for ranks in (1024, 16_384))
    growth = max(many[name].cpu / few[name].cpu for name in few)
    goals.at_most("  most growth of CPU time", growth, goal=MOST_GROWTH, form="{:.1f} times")


def one_long_rank(folder, goals, steps, megabytes):
    costs = reading_costs(folder, 1, steps, 50)
    judge_memory(goals, [*costs.values(), recording_cost(folder, steps, 50)], megabytes)


PARTS = {
    "ranks": many_ranks,
    "steps": lambda folder, goals: one_long_rank(folder, goals, 50_000, 300),
    "week": lambda folder, goals: one_long_rank(folder, goals, 500_000, 1000),
    "wide": lambda folder, goals: judge_memory(goals, reading_costs(folder, 1024, 100, 400).values(), 2000),
    "recording": long_recording,
    "watch": wide_watch,
    "report": wide_report,
    "peer": beside_the_peer,
}


def main():
    goals = Goals()
    with tempfile.TemporaryDirectory() as temporary:
        for name in sys.argv[1:] or PARTS:
            PARTS[name](Path(temporary), goals)
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
