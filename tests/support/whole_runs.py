"""Runs the jobs of tests/jobs/run_time/jobs, and holds their reports against what each timed itself."""

from typing import NamedTuple

from support import ROOT
from support.hook import Launch

RUN_FINDINGS = ("stalls", "slowdown", "slow_module", "memory_growth")
PAUSES = {"garbage": "garbage_collection", "checkpoints": "checkpoint", "evaluation": "evaluation"}


class WholeRuns(Launch):
    script = ROOT / "tests" / "jobs" / "run_time" / "jobs" / "whole_run.py"


def parts_of(result):
    return {part["name"]: part["ns"] for part in result["run_time"]["parts"]}


def warnings_of(result):
    return [each for each in result["findings"] if each["id"] in RUN_FINDINGS and each["severity"] != "info"]


class Verdict(NamedTuple):
    finding: dict | None
    # The time that the finding gives, over the time that was planted.
    ratio: float = 0


def verdict_on(launch, label):
    """The finding that names what was planted, if there is one."""
    job, facts = label.split("+")[0].split(":")[0], launch.facts(label)
    for finding in launch.report(label)["findings"]:
        if finding["id"] == "stalls" and finding["cause"] == PAUSES.get(job):
            seconds = [own["seconds"] for own in facts]
            together = facts[0]["places"][0][1] is None
            return Verdict(
                finding, finding["run_cost_ns"] / 1e9 / (max(seconds) if together else sum(seconds))
            )
        if finding["id"] == job == "slowdown" and abs(finding["step"] - facts[0]["start"]) <= 2:
            return Verdict(finding, finding["run_cost_ns"] / 1e9 / facts[0]["planted"])
        if finding["id"] == job == "slow_module" and finding["module"] == facts[0]["module"]:
            return Verdict(finding, finding["cost_ns"] / 1e9 / facts[0]["planted"])
    return Verdict(None)
