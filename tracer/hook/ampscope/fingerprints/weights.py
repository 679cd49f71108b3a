"""Digests of every parameter and its gradient, on sampled steps and at checkpoints."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from ..core import forks, native
from ..core.job import job
from ..core.own_time import own_time
from ..core.sampling import Allowance
from . import digests
from .parameters import known

# Local SGD sends at least this share of the weights' bytes at once: 4 bits for each value in fp32.
_AVERAGED_SHARE = 0.125


def _sum_of(tensor: Any) -> Any:
    local = digests.local_part(tensor)
    return digests.sum_of(local) if digests.is_readable(local) else None


def _listed(indices: Iterable[int], found: digests.Digests, absent: Iterable[int] = ()) -> str:
    texts = {index: f"{each:x}" for index, each in zip(indices, found) if each is not None}
    texts.update(dict.fromkeys(absent, "-"))
    return ",".join([texts.get(index, "") for index in range(max(texts, default=-1) + 1)])


class _Sample:
    def __init__(self, parameters: dict[int, Any]) -> None:
        self._parameters = parameters
        self._weights = {index: _sum_of(parameter) for index, parameter in parameters.items()}
        self._gradients: dict[int, Any] = {}

    def take_gradients(self, own: list[Any], others: list[Any], unclipped: dict[int, Any]) -> None:
        """Another optimizer's gradients are complete only at its own update."""
        later = set(map(id, others)) - set(map(id, own))
        for index, parameter in self._parameters.items():
            if id(parameter) not in later and parameter.is_leaf and parameter.grad is not None:
                kept = unclipped.get(id(parameter))
                self._gradients[index] = _sum_of(parameter.grad) if kept is None else kept

    def send(self, at_checkpoint: bool = False) -> None:
        head = f"digests step={job.step}" + (" at_checkpoint=1" if at_checkpoint else "")
        weights, gradients = list(self._weights), list(self._gradients)
        # An engine keeps the gradients in buffers of its own, and then none is known to be absent.
        absent = set(weights) - set(gradients) if gradients else set()
        sums = [*self._weights.values(), *self._gradients.values()]
        digests.request(sums, functools.partial(_mark, head, weights, gradients, absent))


def _mark(
    head: str, weights: list[int], gradients: list[int], absent: set[int], found: digests.Digests
) -> None:
    of_gradients = _listed(gradients, found[len(weights) :], absent)
    native.mark(f"{head} weights={_listed(weights, found)} gradients={of_gradients}")


class Sampler:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.sample: _Sample | None = None
        # The sums of the gradients before they were clipped, by the id of their weight.
        self.unclipped: dict[int, Any] = {}
        self._bytes = self._sent = self._sent_last_time = 0
        self._bursts = Allowance()

    def is_due(self) -> bool:
        """Local SGD's replicas are equal only after they are averaged, which shows as a burst of traffic."""
        total = native.bytes_sent()
        sent, usual = total - self._sent, self._sent_last_time
        self._sent, self._sent_last_time = total, sent
        is_burst = sent - usual >= _AVERAGED_SHARE * self._bytes > 0
        return job.samples.digests or (is_burst and self._bursts.take(job.step))

    def keep_gradients(self, optimized: list[Any]) -> None:
        if not self.unclipped:
            with own_time.measured():
                self.unclipped = {id(each): _sum_of(each.grad) for each in optimized if each.grad is not None}

    def update_begins(self, own: list[Any], optimized: list[Any]) -> None:
        with own_time.measured():
            if self.sample is None:
                found = known.find(optimized)
                known.describe(found, optimized)
                parameters = {index: parameter for index, (_, parameter, _) in found.items()}
                local = [digests.local_part(each) for each in parameters.values() if each.requires_grad]
                self._bytes = sum(each.numel() * each.element_size() for each in local)
                self.sample = _Sample(parameters)
            self.sample.take_gradients(own, optimized, self.unclipped)

    def step_ends(self) -> None:
        self.unclipped.clear()
        if self.sample:
            sample, self.sample = self.sample, None
            with own_time.measured():
                sample.send()


sampler = Sampler()
forks.reset_in_children(sampler)


def send_for_checkpoint(optimized: list[Any]) -> None:
    _Sample({index: each for index, (_, each, _) in known.find(optimized).items()}).send(at_checkpoint=True)
