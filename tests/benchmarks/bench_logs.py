"""A scorecard of `report` on other people's logs, and the cost of reading a log of 1 GB.

    make bench ONLY=logs [AMPSCOPE_LOGS=FOLDER]

The folder may hold any logs, at any depth. What is right comes from each job's own text (support/corpus.py).
The causes of endings come from ending_labels.tsv, whose jobs are model-labelled and known by their digest.
They are the draw of corpus.draw from the public logs that docs/reference/logs.md names.
"""

import csv
import json
import os
import sys
import tempfile
from pathlib import Path

from support import AMPSCOPE, ampscope, corpus, logs
from support.cost import measure
from support.goals import Goals

GIGABYTE = 10**9


def report_on(files):
    """None if they are refused."""
    result = ampscope("report", "--format", "json", *files, expect=None)
    assert result.returncode in (0, 2), f"{files}: {result.stderr}"
    return json.loads(result.stdout) if result.returncode == 0 else None


def count(goals, name, jobs, among):
    for job in jobs[:10]:
        print(f"  {job.name}")
    goals.at_most(name, len(jobs), goal=0, form=f"{{}} of {len(among)}")


def score_endings(goals, reports):
    with open(Path(__file__).with_name("ending_labels.tsv")) as table:
        labels = {row["job"]: row for row in csv.DictReader(table, delimiter="\t")}
    for part in ("tuning", "held out"):
        jobs = [job for job in reports if labels.get(job.digest, {}).get("part") == part]
        given = {job: reports[job]["ending"]["cause"] if reports[job] else "unknown" for job in jobs}
        missed = [job for job in jobs if given[job] != labels[job.digest]["cause"]]
        if not jobs:
            continue
        right = len(jobs) - len(missed)
        goals.at_least(
            f"{part}: the right cause", right, goal=len(jobs) * 48 // 50, form=f"{{}} of {len(jobs)}"
        )
        count(goals, f"{part}: a wrong cause", [job for job in missed if given[job] != "unknown"], jobs)


def score(goals, folder):
    jobs = corpus.jobs_in(folder)
    reports = {job: report_on(job.files) for job in jobs if job.must_be_read}
    files = [(job, path) for job in reports for path in job.must_be_read]
    refused = [
        job for job, path in files if not reports[job] or (job.files != [path] and not report_on([path]))
    ]
    count(goals, "files with a step, a traceback or a verdict that are refused", refused, files)

    read = [job for job in reports if reports[job]]
    timed = [job for job in read if job.has_timed_steps]
    count(
        goals,
        "logs with timed steps and no step time",
        [job for job in timed if not reports[job]["step_ns"]],
        timed,
    )
    unfinished = [job for job in read if job.did_not_finish]
    called_finished = [job for job in unfinished if reports[job]["ending"]["state"] == "finished"]
    count(goals, "unfinished jobs that are called finished", called_finished, unfinished)

    def findings(job, severity):
        return [each for each in reports[job]["findings"] if each["severity"] == severity]

    if well := [job for job in read if job.finished_well]:
        count(
            goals,
            "finished runs with a critical finding",
            [job for job in well if findings(job, "critical")],
            well,
        )
        warned = [job for job in well if findings(job, "warning")]
        falsely = [job for job in warned if not all(map(job.bears_out, findings(job, "warning")))]
        print(
            f"finished runs with a warning: {len(warned)} of {len(well)}",
            *(job.name for job in falsely),
            sep="\n  ",
        )
        goals.at_most(
            "finished runs with a false warning", len(falsely) / len(well), goal=0.01, form="{:.1%}"
        )
    score_endings(goals, reports)


def many_ranks(step):
    """Each of 64 ranks logs each step, and NCCL each collective."""
    line = logs.torchtitan([logs.Row(step, 2 + 1 / step)])[1]
    nccl = f"NCCL INFO AllReduce: opCount {step:x} sendbuff 0x7f3a{step:08x} count 6553600 datatype 9"
    for rank in range(64):
        yield f"{rank:2}: [rank{rank}]:{line}"
        yield from [f"{rank:2}: node{rank // 8}:{4000 + rank}:{4100 + rank} [{rank % 8}] {nccl}"] * 2


def many_steps(step):
    """Nothing but one rank's step lines."""
    yield logs.megatron([logs.Row(step, 2 + 1 / step)])[1].replace("/    9000", "/ 9000000")


def cost_of_a_gigabyte(goals):
    for name, lines in (("64 ranks", many_ranks), ("3.4 million steps", many_steps)):
        with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
            step = size = 0
            while size < GIGABYTE:
                step += 1
                size += log.write(logs.text_of(lines(step)))
            log.flush()
            cost = measure(AMPSCOPE, "report", log.name)
        goals.at_most(f"1 GB, {name}: CPU", cost.cpu, goal=15, form="{:.1f} s")
        goals.at_most(f"1 GB, {name}: memory", cost.megabytes, goal=500, form="{:.0f} MB")


def main():
    goals = Goals()
    if folder := os.environ.get("AMPSCOPE_LOGS"):
        score(goals, folder)
    else:
        print("Set AMPSCOPE_LOGS to a folder of real logs for the scorecard.")
    cost_of_a_gigabyte(goals)
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
