"""Times one direction of one link, and an allreduce by size."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

_FIRST_SIZE = 64 << 10
_SMALLEST_ALLREDUCE = 4 << 10
_REPEATS = 5
# A message of this length outlasts latency, a host's hiccups, and the burst that a shaped link lets through.
_SECONDS_PER_MESSAGE = 0.1
_LONGEST_ALLREDUCE = 1.0


class Timer:
    def __init__(self, device: Any, largest: int) -> None:
        self._device = device
        self._buffer = torch.zeros(max(largest, _FIRST_SIZE) // 4, dtype=torch.float32, device=device)
        self._word = torch.zeros(1, dtype=torch.int64, device=device)
        self._largest = 4 * len(self._buffer)

    def _finish(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def _move(self, function: Any, tensor: Any, peer: int) -> None:
        # A lone send would make NCCL set up a communicator for each pair.
        for work in dist.batch_isend_irecv([dist.P2POp(function, tensor, peer)]):
            work.wait()

    def _send_once(self, size: int, peer: int) -> float:
        """The clock starts once the peer has said that it is ready, so a late peer does not look slow."""
        self._move(dist.isend, self._word.fill_(size), peer)
        self._move(dist.irecv, self._word, peer)
        self._finish()
        start = time.perf_counter()
        self._move(dist.isend, self._buffer[: size // 4], peer)
        self._move(dist.irecv, self._word, peer)
        self._finish()
        return time.perf_counter() - start

    def send_to(self, peer: int) -> float:
        """Returns bytes a second. Growing the message also warms the connection up."""
        size = _FIRST_SIZE
        self._send_once(size, peer)
        while size < self._largest:
            # One hiccup must not pass for a slow link.
            if all(self._send_once(size, peer) > _SECONDS_PER_MESSAGE / 2 for _ in range(2)):
                break
            size = min(2 * size, self._largest)
        seconds = statistics.median(self._send_once(size, peer) for _ in range(_REPEATS))
        self._move(dist.isend, self._word.zero_(), peer)
        return size / seconds

    def receive_from(self, peer: int) -> None:
        while True:
            self._move(dist.irecv, self._word, peer)
            if not (size := int(self._word.item())):
                return
            self._move(dist.isend, self._word, peer)
            self._move(dist.irecv, self._buffer[: size // 4], peer)
            self._move(dist.isend, self._word, peer)

    def slowest(self, seconds: float = 0) -> float:
        """Of all ranks, each of which waits here for the others."""
        value = torch.tensor([seconds], device=self._device)
        dist.all_reduce(value, dist.ReduceOp.MAX)
        return float(value.item())

    def _allreduce(self, size: int, repeats: int) -> float:
        self.slowest()
        start = time.perf_counter()
        for _ in range(repeats):
            dist.all_reduce(self._buffer[: size // 4])
        self._finish()
        return self.slowest((time.perf_counter() - start) / repeats)

    def sweep(self) -> Iterator[tuple[int, float]]:
        """Gives each size and its seconds. The recording has every one of these collectives."""
        size = _SMALLEST_ALLREDUCE
        while size <= self._largest:
            is_quick = self._allreduce(size, 1) < _SECONDS_PER_MESSAGE / 10
            seconds = self._allreduce(size, 30 if is_quick else _REPEATS - 1)
            yield size, seconds
            if seconds > _LONGEST_ALLREDUCE:
                return
            size *= 4
