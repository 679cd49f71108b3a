"""Mistakes from public bug reports that were chosen after the rules were written.

The truth is each job's own record of its weights, its rates and its samples' indices.
"""

import re

import pytest
from support import report
from support.correctness import SilentJobs, faults_in

THAWS, SHARES, ROUNDS = "unfreezes_after_wrapping:2", "misses_its_rank:2", "rounds_the_norms_updates_away"
SAVES, NO_SCHEDULE = "saves_after_two_epochs", "resumes_without_the_schedule"
OLD_ORDER = "resumes_in_the_first_epochs_order"


class ReportedJobs(SilentJobs):
    script = SilentJobs.script.with_name("reported.py")

    def fault_of_resume(self, label):
        (found,) = faults_in(report(self.database(SAVES), self.database(label)))
        assert (found["id"], found["job_step"]) == ("bad_resume", len(self.facts(SAVES)[0]["losses"]))
        return found


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    labels = [THAWS, SHARES, ROUNDS, SAVES, NO_SCHEDULE, OLD_ORDER]
    return ReportedJobs(tmp_path_factory.mktemp("reported"), labels)


def test_weights_that_thaw_after_wrapping_are_named_as_never_reduced(jobs):
    step, parameters = jobs.first_parted(THAWS)
    found = jobs.fault(THAWS)
    assert (found["id"], found["cause"], found["severity"]) == ("ranks_diverged", "not_reduced", "critical")
    first, last = re.search(r"since one of steps (\d+) to (\d+)", found["message"]).groups()
    assert found["module"] in parameters and int(first) <= step <= int(last)


def test_a_sampler_that_misses_its_rank_is_named_with_its_share(jobs):
    found = jobs.fault(SHARES)
    assert (found["id"], found["cause"], found["ranks"]) == ("duplicate_data", "same_batches", [0, 1])
    assert f"{jobs.repeated_share(SHARES):.0%} of the throughput" in found["message"]


def test_weights_whose_every_update_is_rounded_away_are_named(jobs):
    stuck = jobs.unchanged(ROUNDS)
    assert stuck == {"blocks.0.norm.weight", "blocks.1.norm.weight"}
    said = [
        " ".join([each["message"], *each["evidence"]])
        for each in jobs.report(ROUNDS)["findings"]
        if each["id"] in ("not_training", "updates_lost")
    ]
    assert stuck <= set(re.findall(r"[\w.]+\.weight", " ".join(said)))


def test_a_schedule_by_epochs_that_begins_again_is_named(jobs):
    assert jobs.facts(NO_SCHEDULE)[0]["rates"][-1] == jobs.facts(SAVES)[0]["rates"][-1]
    assert jobs.fault_of_resume(NO_SCHEDULE)["cause"] == "schedule"


def test_an_epoch_in_an_old_order_is_named(jobs):
    assert jobs.fault_of_resume(OLD_ORDER)["cause"] == "data"


def test_the_step_whose_batch_came_again_is_named(jobs):
    before, after = (jobs.facts(job)[0]["indices"] for job in (SAVES, OLD_ORDER))
    assert f"the batch of step {before.index(after[0])}," in jobs.fault_of_resume(OLD_ORDER)["message"]
