"""How often lost time is put down to the right line, and how often a line is named where there is none."""

import collections
import sys
import tempfile

from support.code_lines import compared, marked, place_of
from support.goals import Goals
from support.hook import Launch

RUNS = 20
FINDINGS = {
    "lines_straggler:2": ("straggler", "upload"),
    "lines_stalls": ("stalls", "plot"),
    "lines_collectives:2": ("exposed_comm", "share_scores"),
}
SLOWER = {"lines_pure_python": "count_words", "lines_module": "slow_norm"}


def names(result, finding, line):
    return any(each["id"] == finding and place_of(each) == marked(line) for each in result["findings"])


def outcomes_of_one_run(folder, gpu_folder):
    launch = Launch(folder, ["lines_baseline", "lines_baseline:1", *SLOWER, *FINDINGS])
    on_gpu = Launch(gpu_folder, ["lines_item"], device="cuda")
    baseline = launch.database("lines_baseline")
    yield "synchronisation", names(on_gpu.report("lines_item"), "synchronisation", "item")
    for loop, (finding, line) in FINDINGS.items():
        yield finding, names(launch.report(loop), finding, line)
    for loop, line in SLOWER.items():
        yield f"compare, {line}", place_of(compared(baseline, launch.database(loop))) == marked(line)
    yield (
        "compare, no line for equal runs",
        not compared(baseline, launch.database("lines_baseline:1"))["source"],
    )


def main():
    right = collections.Counter()
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as gpu_folder:
            right.update({name: int(is_right) for name, is_right in outcomes_of_one_run(folder, gpu_folder)})
    goals = Goals()
    for name, count in right.items():
        goals.at_least(name, count, goal=RUNS - 1, form=f"{{}} of {RUNS}")
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
