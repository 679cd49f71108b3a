"""Runs the jobs of tests/jobs/correctness/jobs, and reads the truth from what they noted themselves."""

import collections
import itertools

from support import ROOT
from support.hook import Launch

FINDINGS = {"ranks_diverged", "duplicate_data", "not_training", "bad_resume"}


def faults_in(result):
    return [finding for finding in result["findings"] if finding["id"] in FINDINGS]


class SilentJobs(Launch):
    script = ROOT / "tests" / "jobs" / "correctness" / "jobs" / "silent.py"

    def fault(self, label):
        (found,) = faults_in(self.report(label))
        return found

    def first_parted(self, label, groups=None, among=None):
        """The step after which replicas first differed (-1 if from the start), and in which parameters."""
        histories = [facts["history"] for facts in self.facts(label)]
        for step, weights in enumerate(zip(*histories), -1):
            parted = {
                name
                for group in groups or [range(len(weights))]
                for name in among or weights[0]
                if len({weights[rank][name] for rank in group}) > 1
            }
            if parted:
                return step, parted
        return None

    def unchanged(self, label):
        history = self.facts(label)[0]["history"]
        return {name for name, digest in history[-1].items() if digest == history[0][name]}

    def repeated_share(self, label):
        counts = collections.Counter(
            index for facts in self.facts(label) for index in itertools.chain(*facts["indices"])
        )
        return 1 - len(counts) / counts.total()
