"""How often a lack of GPU memory, planted at a seeded rank and step of two, is named rightly."""

import sys
import tempfile

from support.goals import Goals
from support.memory import CAUSES, HungryJobs, planted

RUNS = 20
AT_ONCE = 5


def count_right(cause, seeds):
    labels = [planted(cause, seed) for seed in seeds]
    with tempfile.TemporaryDirectory() as folder:
        jobs = HungryJobs(folder, labels)
        wrong = [label for label in labels if not jobs.names_rightly(label)]
        for label in wrong:
            print(" ", label, jobs.facts(label), jobs.report(label)["memory"]["out_of_memory"])
    return len(labels) - len(wrong)


def main():
    goals = Goals()
    for cause in sys.argv[1:] or CAUSES:
        right = sum(count_right(cause, range(first, first + AT_ONCE)) for first in range(0, RUNS, AT_ONCE))
        goals.at_least(f"{cause}: named rightly", right, goal=RUNS, form=f"{{}} of {RUNS}")
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
