"""Which hosts are timed with which, in rounds whose pairs have no host in common."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterable

Pair = tuple[int, int]
Round = list[Pair]

# Up to this many hosts, timing every pair takes no more rounds than a sample would.
_FEW_HOSTS = 8
# A little above what the report calls slow, so that no link is named on one timing.
_DOUBTFUL = 0.85
_MOST_RETESTS = 3


def _round_robin(hosts: int, number: int) -> Round:
    """The circle method: pairs have one sum, and the host that would meet itself meets the one outside."""
    circle = hosts - 1 + hosts % 2
    pairs = [(one, (number - one) % circle) for one in range(circle)]
    return [
        (one, circle if one == other else other) for one, other in pairs if one < other + (hosts > circle)
    ]


def _packed(pairs: Iterable[Pair]) -> list[Round]:
    """Each pair goes into the first round in which both its hosts are free."""
    rounds: list[Round] = []
    busy: list[set[int]] = []
    for pair in pairs:
        place = next((at for at, hosts in enumerate(busy) if hosts.isdisjoint(pair)), len(rounds))
        if place == len(rounds):
            rounds.append([])
            busy.append(set())
        rounds[place].append(pair)
        busy[place].update(pair)
    return rounds


def rounds_for(hosts: int, every_pair: bool = False) -> list[Round]:
    """With many hosts: the neighbours, which a ring joins, and log2(hosts) others for each host."""
    if hosts < 2:
        return []
    circle = hosts - 1 + hosts % 2
    if every_pair or hosts <= _FEW_HOSTS:
        return [_round_robin(hosts, number) for number in range(circle)]
    ring = [*zip(range(hosts - 1), range(1, hosts)), (0, hosts - 1)]
    count = math.ceil(math.log2(hosts))
    others = [_round_robin(hosts, turn * circle // count) for turn in range(count)]
    known = set(ring)
    return _packed(ring) + [[pair for pair in pairs if pair not in known] for pairs in others]


def retests_for(rates: dict[tuple[int, int, int], float]) -> list[Round]:
    """`rates` are by sending host, receiving host and rail. The slowest pairs come first."""
    if len(rates) < 2:
        return []
    usual = statistics.quantiles(rates.values(), n=4, method="inclusive")[2]
    slow = itertools.takewhile(
        lambda link: rates[link] < _DOUBTFUL * usual, sorted(rates, key=rates.__getitem__)
    )
    pairs = dict.fromkeys((min(one, other), max(one, other)) for one, other, _ in slow)
    return _packed(pairs)[:_MOST_RETESTS]
