"""CPU time and peak memory of the commands that read, on runs with many ranks, steps or collectives.

Arguments choose parts: ranks, steps, week, wide, peer. week and wide need 20 GB in TMPDIR.
"""

import sys
import tempfile
from pathlib import Path

from bench_import import beside_the_peer
from support import AMPSCOPE, TEST_PROGRAMS, run
from support.cost import measure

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
    cost = measure(AMPSCOPE, "record", "-o", database, "--", TEST_PROGRAMS / "long_job", steps, collectives)
    database.unlink()
    print(f"  {'record':14} {cost}", flush=True)
    return cost


def judge(what, figure, goal):
    print(f"  {what}: {figure:.1f}, goal {goal}: {'met' if figure <= goal else 'MISSED'}", flush=True)
    return figure <= goal


def fits(costs, megabytes):
    return judge("most MB", max(cost.megabytes for cost in costs), megabytes)


def many_ranks(folder):
    few, many = (reading_costs(folder, ranks, 4, 5, rounds=3) for ranks in (1024, 16_384))
    return judge("most growth of CPU time", max(many[name].cpu / few[name].cpu for name in few), MOST_GROWTH)


def one_long_rank(folder, steps, megabytes):
    costs = reading_costs(folder, 1, steps, 50)
    return fits([*costs.values(), recording_cost(folder, steps, 50)], megabytes)


PARTS = {
    "ranks": many_ranks,
    "steps": lambda folder: one_long_rank(folder, 50_000, 300),
    "week": lambda folder: one_long_rank(folder, 500_000, 1000),
    "wide": lambda folder: fits(reading_costs(folder, 1024, 100, 400).values(), 2000),
    "peer": beside_the_peer,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        met = [PARTS[name](Path(temporary)) for name in sys.argv[1:] or PARTS]
    sys.exit(not all(met))
