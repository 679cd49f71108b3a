"""How often a lack of GPU memory, planted at a seeded rank and step of two, is named rightly."""

import sys
import tempfile

from support.goals import Goals
from support.memory import CAUSES, HungryJobs, planted

RUNS = 20


def count_right(cause):
    labels = [planted(cause, seed) for seed in range(RUNS)]
    with tempfile.TemporaryDirectory() as folder:
        jobs = HungryJobs(folder, labels)
        wrong = [label for label in labels if not jobs.names_rightly(label)]
        for label in wrong:
            print(" ", label, jobs.facts(label), jobs.report(label)["memory"]["out_of_memory"])
    return len(labels) - len(wrong)


def main():
    goals = Goals()
    for cause in sys.argv[1:] or CAUSES:
        right = count_right(cause)
        goals.at_least(f"{cause}: named rightly", right, goal=RUNS, form=f"{{}} of {RUNS}")
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
