"""Runs the jobs of tests/jobs/numerics/jobs."""

from support import ROOT
from support.hook import Launch


class Learners(Launch):
    script = ROOT / "tests" / "jobs" / "numerics" / "jobs" / "learning.py"

    def finding(self, label, name):
        return next((each for each in self.report(label)["findings"] if each["id"] == name), None)

    def names_the_bad_batch(self, label):
        found, planted = self.finding(label, "loss_spike"), self.facts(label)[0]
        return bool(found) and (found["step"], found["ranks"], found["cause"]) == (
            planted["step"],
            [planted["rank"]],
            "bad_batch",
        )
