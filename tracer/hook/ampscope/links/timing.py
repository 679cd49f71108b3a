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
# Messages are sized to take this long, so that latency and a host's jitter hardly count.
_SECONDS_PER_MESSAGE = 0.08
_SECONDS_PER_LINK = 0.7
_QUICK_ALLREDUCE = 0.01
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

    def _send(self, size: int, peer: int, count: int, seconds: float = 0) -> list[float]:
        """Sends at least this many messages for this long, and returns the time of each up to its answer.

        One more goes first, untimed. It waits for a peer that is late, and uses up the burst that a shaped
        link lets through after a pause. The others follow it without one.
        """
        self._move(dist.isend, self._word.fill_(size), peer)
        start, is_last = time.perf_counter(), False
        ends: list[float] = []
        while not is_last:
            is_last = len(ends) >= count and time.perf_counter() - start >= seconds
            self._buffer[:1].fill_(is_last)
            self._move(dist.isend, self._buffer[: size // 4], peer)
            self._move(dist.irecv, self._word, peer)
            self._finish()
            ends.append(time.perf_counter())
        return [end - begin for begin, end in zip(ends, ends[1:])]

    def _let_go(self, peer: int) -> None:
        self._move(dist.isend, self._word.zero_(), peer)

    def size_for(self, peer: int) -> int:
        """Growing the message also warms the connection up."""
        size = _FIRST_SIZE
        # Of two messages the quicker counts, so that one hiccup does not pass for a slow link.
        while size < self._largest and min(self._send(size, peer, 2)) < _SECONDS_PER_MESSAGE:
            size = min(2 * size, self._largest)
        self._let_go(peer)
        return size

    def rate_to(self, peer: int, size: int) -> float:
        """In bytes a second. All ranks send for equally long, so those that share a port all see its load."""
        seconds = statistics.median(self._send(size, peer, 3, _SECONDS_PER_LINK))
        self._let_go(peer)
        return size / seconds

    def receive_from(self, peer: int) -> None:
        """Serves one call of size_for() or rate_to()."""
        while True:
            self._move(dist.irecv, self._word, peer)
            if not (size := int(self._word.item())):
                return
            is_last = False
            while not is_last:
                self._move(dist.irecv, self._buffer[: size // 4], peer)
                self._move(dist.isend, self._word, peer)
                is_last = bool(self._buffer[0].item())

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
        self._buffer.zero_()
        size = _SMALLEST_ALLREDUCE
        while size <= self._largest:
            is_quick = self._allreduce(size, 1) < _QUICK_ALLREDUCE
            seconds = self._allreduce(size, 30 if is_quick else 4)
            yield size, seconds
            if seconds > _LONGEST_ALLREDUCE:
                return
            size *= 4
