"""Loops that lose time at known lines. A comment `# at NAME` marks the right answer for each."""

import ctypes
import functools
import operator
import os
import sys
import time

import loops
import torch
import torch.distributed as dist
from torch import nn

STEPS = 40
# Longer than a host's hiccups, so that the loops' times hold on a busy machine.
BLOCK_SECONDS = 0.03


class Block(nn.Linear):
    def forward(self, x):
        time.sleep(BLOCK_SECONDS)
        return super().forward(x)


class Monitor(nn.Module):
    def forward(self, x):
        self.largest = x.detach().abs().max().item()  # at item
        time.sleep(0.004)
        return x


def train(after_step=lambda step: None, model=None):
    model = (model or Block(8, 8)).to(loops.DEVICE)
    wrapped = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(STEPS):
        wrapped(torch.randn(4, 8, device=loops.DEVICE)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step(step)
    return {"model": model}


def lines_baseline():
    return train()


def count_words(step):
    """Pure Python keeps the GIL, and this ends before another thread would be given it."""
    end = time.perf_counter() + 0.0045
    while time.perf_counter() < end: pass  # at count_words  # noqa: E701  # fmt: skip


def lines_pure_python():
    return train(count_words)


def lines_operator():
    """Python answers no request for the GIL between the search and the start of the next function."""
    seen = list(range(700_000))

    def innocent():
        pass

    def search(step):
        is_new = -1 not in seen
        innocent()
        return is_new

    return train(search)


class SlowNorm(nn.LayerNorm):
    def forward(self, x):
        time.sleep(0.005)  # at slow_norm
        return super().forward(x)


def lines_module():
    return train(model=nn.Sequential(Block(8, 8), SlowNorm(8)))


def upload(step):
    if dist.get_rank() == 1:
        time.sleep(0.025)  # at upload


def lines_straggler():
    return train(upload)


def plot(step):
    if step % 10 == 5:
        time.sleep(0.2)  # at plot


def lines_stalls():
    return train(plot)


def lines_collectives():
    scores, count = torch.zeros(1 << 20), torch.zeros(1)

    def share_scores(step):
        dist.all_reduce(count)
        for _ in range(4):
            dist.all_gather([torch.empty_like(scores) for _ in range(2)], scores)  # at share_scores

    return train(share_scores, nn.Linear(8, 8))


def lines_item():
    return train(model=nn.Sequential(*[nn.Sequential(nn.Linear(8, 8), Monitor()) for _ in range(3)]))


lines_item.environment = {"NULL_DEVICE_KERNEL_US": "400"}


def lines_forks():
    """The children are forked while the sampling thread asks for the GIL, as often as chance has it."""
    intervals = set()

    def fork(step):
        count_words(step)
        if (child := os.fork()) == 0:
            os._exit(round(sys.getswitchinterval() * 1000))
        intervals.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    return {**train(fork, nn.Linear(8, 8)), "intervals_in_ms": sorted(intervals)}


def lines_held_gil():
    """No Python runs between the two calls, so the second sees the switch interval as it is in the hang."""
    calls = [functools.partial(ctypes.PyDLL(None).sleep, 3), sys.getswitchinterval]
    intervals = []

    def hang(step):
        if step == 20:
            intervals.append(list(map(operator.methodcaller("__call__"), calls))[1])

    return {**train(hang, nn.Linear(8, 8)), "intervals": intervals}
