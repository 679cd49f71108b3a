"""The link test and real jobs on network namespaces, against the rates that their links were given."""

import json

import pytest
from support import ampscope, report
from support.hook import alarms
from support.hosts import HostJobs, Plan

SLOW_HOST = Plan("links", "host", (2,), 10)
SLOW_PAIR = Plan("links", "pair", (1, 3), 20, ranks=8)
LATE = Plan("links", "late", (1,))
DDP = Plan("ddp", "host", (2,), 10)
EVEN_DDP = Plan("ddp")
MESHES = [Plan("mesh", "host", (1,), 10), Plan("mesh", "pair", (2, 3), 10), Plan("mesh", "late", (0,))]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    plans = [SLOW_HOST, SLOW_PAIR, LATE, DDP, EVEN_DDP, *MESHES]
    return HostJobs(tmp_path_factory.mktemp("links"), plans, at_once=4)


@pytest.mark.parametrize("plan", [SLOW_HOST, SLOW_PAIR], ids=lambda plan: plan.fault)
def test_the_link_test_names_what_was_limited(jobs, plan):
    assert jobs.slow_links(plan) == [(plan.fault, plan.names)]
    [finding] = jobs.report(plan)["findings"]
    assert finding["ranks"] == ([2] if plan is SLOW_HOST else [2, 3, 6, 7])
    assert ("it sends at" in finding["message"]) == (plan.fault == "host")
    assert sum(link["rail"] is None for link in jobs.report(plan)["links"]) == 12


def test_it_gives_the_rate_that_was_set(jobs):
    assert jobs.rate_error(SLOW_HOST) < 0.15


def test_a_late_rank_is_no_slow_link(jobs):
    assert not jobs.report(LATE)["findings"]
    text = ampscope("report", jobs.database(LATE.label), "--fail-on", "slow_link").stdout
    assert "no link is slower than the others" in text and "6 of the 6 pairs of 4 hosts" in text


@pytest.mark.parametrize("plan", MESHES, ids=lambda plan: plan.fault)
def test_groups_that_do_the_same_work_show_the_slow_link(jobs, plan):
    assert jobs.names_rightly(plan), jobs.report(plan)["findings"]


def test_one_ring_cannot_tell_and_gives_the_command_that_can(jobs):
    findings = jobs.report(DDP)["findings"]
    assert not jobs.slow_links(DDP)
    assert "cannot tell" in findings[0]["advice"] and "python -m ampscope.links" in findings[0]["advice"]


def test_with_the_link_test_as_baseline_the_job_has_the_host_and_its_gain(jobs):
    result = report(jobs.database(DDP.label), "--baseline", jobs.database(SLOW_HOST.label))
    [finding] = alarms(result).values()
    assert (finding["id"], finding["hosts"], finding["ranks"]) == ("slow_link", ["host2"], [2])
    true_gain = result["step_ns"] - jobs.report(EVEN_DDP)["step_ns"]
    assert finding["predicted_gain_ns"] == pytest.approx(true_gain, rel=0.25)
    assert any(row["baseline_share"] for row in result["bandwidth"])


def test_two_link_tests_are_compared_by_size(jobs):
    databases = [jobs.database(plan.label) for plan in (LATE, SLOW_HOST)]
    result = json.loads(ampscope("compare", "--format", "json", *databases).stdout)
    assert result["runs"][1]["verdict"] != "faster"
    largest = result["by_size"][-1]
    assert (largest["op"], largest["bytes"], largest["best"]) == ("allreduce", 1 << 20, str(databases[0]))
    assert len(result["by_size"]) == 5
