"""Runs tests/jobs/diff/jobs/twins.py, and holds its runs against each other."""

import json

from support import ROOT, ampscope
from support.hook import Launch

PLACE = "step", "rank", "module", "what"


def diff(*arguments):
    done = ampscope("diff", "--format", "json", *arguments, expect=None)
    assert done.returncode in (0, 1), done.stderr
    result = json.loads(done.stdout)
    assert done.returncode == (result["verdict"] == "different")
    return result


def place_of(result):
    return {key: result["first"][key] for key in PLACE} if result["first"] else None


class Twins(Launch):
    """A run is named by its options and ranks, such as "dtype=bf16+micro=2:2". "" has the defaults."""

    script = ROOT / "tests" / "jobs" / "diff" / "jobs" / "twins.py"

    def __init__(self, folder, runs, flags=()):
        super().__init__(folder, [self.label(run) for run in dict.fromkeys(runs)], flags)

    @staticmethod
    def label(run):
        return "train" + ("+" if "=" in run else "") + run

    def path(self, run):
        return self.database(self.label(run))

    def diff(self, first, second):
        return diff(self.path(first), self.path(second))

    def planted(self, run):
        return self.facts(self.label(run))[0]["ulp"]
