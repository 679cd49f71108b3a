"""The CPU time and the peak memory of a command."""

import statistics
import sys
from typing import NamedTuple

from support import run

# A child's peak memory starts at its parent's, so the parent must be a small one.
MEASURER = """
import os, sys, time
started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float

    def __str__(self):
        return f"{self.cpu:7.3f} s CPU {self.wall:7.3f} s wall {self.megabytes:5.0f} MB"


def measure(*command, rounds=1):
    costs = []
    for _ in range(rounds):
        output = run(sys.executable, "-I", "-S", "-c", MEASURER, *command, timeout=1800).stdout
        costs.append(map(float, output.splitlines()[-1].split()))
    return Cost(*map(statistics.median, zip(*costs)))
