"""How often a pause, a slowdown or a slow module, planted at seeded random places, is named with its time.

Arguments choose plants. --runs N changes the number of runs.
"""

import argparse
import statistics
import sys
import tempfile

from support.whole_runs import WholeRuns, verdict_on, warnings_of

PLANTS = ("garbage", "checkpoints", "evaluation", "evaluation+rank=0", "slowdown", "slow_module", "clean")


def gist(result):
    return [(each["id"], each["cause"], each["step"], each["run_cost_ns"]) for each in warnings_of(result)]


def measure(plant, runs):
    labels = [f"{plant}+seed={seed}:2" for seed in range(1, runs + 1)]
    with tempfile.TemporaryDirectory() as folder:
        launch = WholeRuns(folder, labels)
        if plant == "clean":
            alarms = [found for label in labels if (found := gist(launch.report(label)))]
            print(f"clean: a warning in {len(alarms)} of {runs} (goal: at most 1 of 20) {alarms or ''}")
            return len(alarms) <= 0.05 * runs
        ratios = [verdict_on(launch, label).ratio for label in labels]
        for label, ratio in zip(labels, ratios):
            if abs(ratio - 1) > 0.15:
                print(f"  missed {label}: {ratio:.2f} of the planted time, {gist(launch.report(label))}")
    right = sum(abs(ratio - 1) <= 0.15 for ratio in ratios)
    middle = statistics.median(ratios)
    print(f"{plant}: named within 15% in {right} of {runs} (goal: 19 of 20), median {middle:.2f}", flush=True)
    return right >= 0.95 * runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", default=PLANTS)
    parser.add_argument("--runs", type=int, default=20)
    given = parser.parse_args()
    return not all([measure(plant, given.runs) for plant in given.plants])


if __name__ == "__main__":
    sys.exit(main())
