"""The CPU memory of a rank, of its child processes, and of their control group."""

from __future__ import annotations

import _thread
import os
import resource
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from ..core import forks, nvtx
from ..core.containment import ignoring
from ..core.job import job

_PAGE = resource.getpagesize()
_GROUPS = "/sys/fs/cgroup"
# Readings are this share of the steps so far apart, and never more than this many seconds.
_APART, _LONGEST_GAP_S = 0.03, 30.0
_MOST_WORKERS = 256
# To say what a process shares, the kernel walks its page tables, for tens of milliseconds a GiB. So a thread
# does that beside the job, for this long at first and then for this share of the time.
_WALKS_AT_FIRST_S, _WALKS_SHARE = 2.0, 0.01
# Version 1 writes the largest number for no limit.
_NO_LIMIT = 1 << 60


def _text(path: str) -> str:
    """Empty for a process that has ended, or a file that this kernel lacks."""
    with ignoring(OSError), open(path, "rb", buffering=0) as file:
        return file.read(1 << 14).decode(errors="replace")
    return ""


def _sum_of(text: str, *keys: str) -> int | None:
    values = [int(words[1]) for words in map(str.split, text.splitlines()) if words and words[0] in keys]
    return sum(values) if values else None


def _resident(pid: object) -> int | None:
    """Pages of files are left out, because the kernel drops them when it needs room."""
    pages = _text(f"/proc/{pid}/statm").split()
    return (int(pages[1]) - int(pages[2])) * _PAGE if len(pages) > 2 else None


class ControlGroup(NamedTuple):
    limit: int
    statistics: str
    # Those that count what the kernel cannot drop.
    keys: tuple[str, ...]

    def used(self) -> int | None:
        return _sum_of(_text(self.statistics), *self.keys)


def limited_groups(memberships: str, root: str) -> Iterator[ControlGroup]:
    """From /proc/self/cgroup. Slurm sets the limit some levels up, and a container at the root."""
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers == "":
            base, limit, keys = root, "memory.max", ("anon", "shmem")
        elif "memory" in controllers.split(","):
            base, limit, keys = f"{root}/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")
        else:
            continue
        names = [name for name in path.split("/") if name]
        for depth in range(len(names) + 1):
            folder = os.path.join(base, *names[:depth])
            if (text := _text(f"{folder}/{limit}").strip()).isdigit() and int(text) < _NO_LIMIT:
                yield ControlGroup(int(text), f"{folder}/memory.stat", keys)


def _workers() -> list[int]:
    """multiprocessing.active_children() would reap those that have ended, which is the job's to do."""
    children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
    return sorted(each._popen.pid for each in list(children) if each._popen)[:_MOST_WORKERS]


class Host:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._group: ControlGroup | None = None
        self._next_step = 0
        self._began = self._next_time = self._walked = 0.0
        self._is_walking = False
        self._private_kib: int | None = None

    def _walk(self, pid: int) -> None:
        start = time.monotonic()
        self._private_kib = _sum_of(_text(f"/proc/{pid}/smaps_rollup"), "Private_Dirty:")
        self._walked += time.monotonic() - start
        self._is_walking = False

    def _private(self, pid: int, now: float) -> int | None:
        """What the last walk found, if it has ended since the last reading. This starts the next."""
        if self._is_walking:
            return None
        kibibytes, self._private_kib = self._private_kib, None
        if self._walked < _WALKS_AT_FIRST_S + _WALKS_SHARE * (now - self._began):
            self._is_walking = True
            # The thread is none of `threading`'s, so the job does not see it.
            _thread.start_new_thread(self._walk, (pid,))
        return kibibytes and kibibytes << 10

    def step_ends(self) -> None:
        now = time.monotonic()
        if job.step < self._next_step and now < self._next_time:
            return
        if not self._began:
            self._began = now
            self._group = min(limited_groups(_text("/proc/self/cgroup"), _GROUPS), default=None)
        self._next_step, self._next_time = job.step + 1 + int(_APART * job.step), now + _LONGEST_GAP_S
        workers = {pid: size for pid in _workers() if (size := _resident(pid))}
        nvtx.mark(
            "host_memory",
            step=job.step,
            resident=_resident("self"),
            workers=len(workers) or None,
            workers_resident=sum(workers.values()) or None,
            worker_private=self._private(min(workers), now) if workers else None,
            group_used=self._group.used() if self._group else None,
            group_limit=self._group.limit if self._group else None,
        )


host = Host()
forks.reset_in_children(host)


def install() -> None:
    job.at_step_end.append(host.step_ends)
