"""Folders of nccl-tests' logs for pairs of hosts, and the rounds in which the link test times its pairs."""

import collections
import itertools
import math
import random

import pytest
from support import ampscope, report
from support.nccl import load_schedule, pair_log, simulated_survey

HOSTS = [f"n{number}" for number in range(6)]
schedule = load_schedule()


def survey(folder, rate=lambda pair: 40, ending=lambda pair: "ends"):
    noise = random.Random(1)
    for pair in itertools.combinations(HOSTS, 2):
        text = pair_log(*pair, rate(pair) * noise.uniform(0.97, 1.03), ending(pair))
        (folder / f"{'_'.join(pair)}.log").write_text(text)
    return report(folder)


def named(result):
    return [(each["id"], each["cause"], each["hosts"]) for each in result["findings"]]


def test_even_pairs_are_clean(tmp_path):
    result = survey(tmp_path)
    assert not named(result) and len(result["links"]) == 15
    ampscope("report", tmp_path, "--fail-on", "slow_link")


def test_a_slow_host_and_a_slow_pair_are_told_apart(tmp_path):
    result = survey(tmp_path, lambda pair: 10 if "n4" in pair else 25 if pair == ("n0", "n2") else 40)
    assert named(result) == [("slow_link", "host", ["n4"]), ("slow_link", "pair", ["n0", "n2"])]
    assert "Host n4 has a slow link: it sends and receives at 10" in result["findings"][0]["message"]
    assert "have the switches" in result["findings"][1]["advice"]
    rows = [line.split() for line in ampscope("report", tmp_path).stdout.splitlines()]
    [cells] = [row[2:] for row in rows if row[:2] == ["E", "n4"]]
    assert cells.pop(4) == "-" and [int(cell) for cell in cells] == pytest.approx([25] * 5, abs=2)


@pytest.mark.parametrize("slow", [["n1", "n4"], ["n0", "n1", "n4"]])
def test_slow_hosts_are_named_even_if_most_links_are_theirs(tmp_path, slow):
    result = survey(tmp_path, lambda pair: 20 if set(pair) & set(slow) else 40)
    assert sorted(named(result)) == [("slow_link", "host", [host]) for host in slow]


@pytest.mark.parametrize("racks", [["n0 n1 n2", "n3 n4 n5"], ["n0 n1"]])
def test_a_few_fast_links_blame_no_host_and_are_no_all_clear(tmp_path, racks):
    result = survey(
        tmp_path, lambda pair: 40 if any(set(pair) <= set(each.split()) for each in racks) else 10
    )
    assert not named(result)
    assert "most links carry half as much as the fastest" in ampscope("report", tmp_path).stdout


def test_a_pair_that_met_no_other_host_is_not_put_down_to_the_switches(tmp_path):
    for place, rate in enumerate([40, 10, 40]):
        (tmp_path / f"{place}.log").write_text(pair_log(*HOSTS[2 * place : 2 * place + 2], rate))
    [finding] = report(tmp_path)["findings"]
    assert finding["hosts"] == ["n2", "n3"] and "at either end" in finding["advice"]


def test_pairs_that_died_or_hung_are_listed(tmp_path):
    endings = {("n0", "n1"): "dies", ("n1", "n5"): "hangs"}
    result = survey(tmp_path, ending=lambda pair: endings.get(pair, "ends"))
    assert [(each["host"], each["other_host"]) for each in result["failed_pairs"]] == list(endings)
    assert named(result) == [("benchmark_failed", None, ["n0", "n1", "n5"])]
    assert "2 of 15 pairs" in result["findings"][0]["message"]


@pytest.mark.parametrize("hosts", [*range(2, 20), 100, 255, 256, 257, 1000, 2047, 2048])
def test_the_rounds_are_disjoint_and_grow_as_the_logarithm(hosts):
    rounds = schedule.rounds_for(hosts)
    assert len(rounds) <= max(7, math.ceil(math.log2(hosts)) + 3)
    for pairs in rounds:
        busy = [host for pair in pairs for host in pair]
        assert len(busy) == len(set(busy)) and set(busy) <= set(range(hosts))
    timed = {frozenset(pair) for pairs in rounds for pair in pairs}
    assert timed >= {frozenset((host, (host + 1) % hosts)) for host in range(hosts)}
    peers = collections.Counter(host for pair in timed for host in pair)
    assert min(peers.values()) >= (hosts - 1 if hosts <= 8 else math.log2(hosts) - 1)


@pytest.mark.parametrize("hosts", [9, 16])
def test_all_pairs_has_each_pair_once(hosts):
    timed = [tuple(sorted(pair)) for pairs in schedule.rounds_for(hosts, True) for pair in pairs]
    assert sorted(timed) == list(itertools.combinations(range(hosts), 2))


def test_slow_pairs_are_timed_again_in_a_few_rounds():
    rates = {(one, other, 0): 1 if one == 3 else 8 for one, other in itertools.permutations(range(8), 2)}
    assert schedule.retests_for(rates) == [[(0, 3)], [(1, 3)], [(2, 3)]]
    assert not schedule.retests_for(dict.fromkeys(rates, 8))


def test_those_rounds_find_a_slow_host_among_many(tmp_path):
    (tmp_path / "pairs.log").write_text(simulated_survey(100, 71, random.Random(1)))
    assert named(report(tmp_path / "pairs.log")) == [("slow_link", "host", ["n71"])]
