"""Runs the rounds on every rank, and writes down what each link achieved."""

from __future__ import annotations

import os
import statistics
from typing import Any

import torch.distributed as dist

from ..core import nvtx
from ..core.job import job, spool
from . import schedule
from .timing import Timer

# The sending host, the receiving host and the rail.
Link = tuple[int, int, int]
Rates = dict[Link, float]


def _from_all(own: Any) -> list[Any]:
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, own)
    return gathered


def _say(text: str) -> None:
    if dist.get_rank() == 0:
        print(f"ampscope.links: {text}", flush=True)


class Survey:
    """The nth ranks of two hosts are a rail. All rails send at once, as they do in a collective."""

    def __init__(self, device: Any, largest: int) -> None:
        self._timer = Timer(device, largest)
        self._on_cpu = device.type == "cpu"
        self._names: list[str] = _from_all(os.uname().nodename)
        by_host: dict[str, list[int]] = {}
        for rank, name in enumerate(self._names):
            by_host.setdefault(name, []).append(rank)
        self._unit = "hosts" if len(by_host) > 1 else "ranks"
        # On one host, the links are those between its ranks.
        self._ends = (
            list(by_host.values()) if len(by_host) > 1 else [[rank] for rank in range(len(self._names))]
        )
        self._rails = min(map(len, self._ends))
        self._rates: Rates = {}

    def _own_link(self, pairs: schedule.Round) -> tuple[Link, int, int] | None:
        """With its sender and its receiver. Nothing if this rank sits the round out."""
        for source, target in pairs:
            for rail in range(self._rails):
                ranks = self._ends[source][rail], self._ends[target][rail]
                if dist.get_rank() in ranks:
                    return (source, target, rail), *ranks
        return None

    def _time_one_way(self, pairs: schedule.Round) -> None:
        """Every rank meets the others before each half: choosing the size, and timing it."""
        own = self._own_link(pairs)
        if own is None or own[1] != dist.get_rank():
            for _ in range(2):
                self._timer.slowest()
                if own:
                    self._timer.receive_from(own[1])
            return
        link, sender, receiver = own
        self._timer.slowest()
        size = self._timer.size_for(receiver)
        self._timer.slowest()
        rate = self._timer.rate_to(receiver, size)
        self._rates[link] = max(rate, self._rates.get(link, 0))
        hosts = {"from_host": self._names[sender], "to_host": self._names[receiver]}
        ranks = {"from_rank": sender, "to_rank": receiver, "rail": link[2]}
        nvtx.mark("link", **hosts, **ranks, bytes_per_s=rate, on_cpu=self._on_cpu)

    def _time(self, rounds: list[schedule.Round]) -> Rates:
        for pairs in rounds:
            self._time_one_way(pairs)
            self._time_one_way([(other, one) for one, other in pairs])
        return {link: rate for own in _from_all(self._rates) for link, rate in own.items()}

    def run(self, every_pair: bool) -> None:
        rounds = schedule.rounds_for(len(self._ends), every_pair)
        _say(
            f"timing {sum(map(len, rounds))} pairs of {len(self._ends)} {self._unit} in {len(rounds)} rounds"
        )
        rates = self._time(schedule.retests_for(self._time(rounds)))
        source, target, rail = min(rates, key=rates.__getitem__)
        sender, receiver = self._ends[source][rail], self._ends[target][rail]
        _say(
            f"the median rank sends {statistics.median(rates.values()) / 1e6:.1f} MB/s; the slowest is "
            f"{rates[source, target, rail] / 1e6:.1f} MB/s, from rank {sender} on {self._names[sender]} "
            f"to rank {receiver} on {self._names[receiver]}"
        )
        for size, seconds in self._timer.sweep():
            _say(f"an allreduce of {size >> 10} KiB takes {seconds * 1e3:.3f} ms")
        if not spool:
            _say("nothing was recorded. Run this under `ampscope record` for a report")


def run(device: Any, largest: int, every_pair: bool) -> None:
    job.device = device.index
    job.configure(mode="link_test", backend=str(dist.get_backend()))
    job.announce()
    Survey(device, largest).run(every_pair)
