"""Runs the jobs of tests/jobs/network/jobs/on_hosts.py, each on hosts of its own with a planted fault."""

import contextlib
import dataclasses
import functools
import json
import random
from pathlib import Path

from support import AMPSCOPE, ROOT, TORCH_PYTHON, report, run
from support.hook import CACHE_BYTECODE, Launch
from support.link import limited_link

SCRIPT = ROOT / "tests" / "jobs" / "network" / "jobs" / "on_hosts.py"
HOSTS = 4
# Low rates leave the cores idle, so that the links and not the cores set the pace.
MBIT = 80
# No traffic of the mesh job passes between other pairs.
MESH_GROUPS = [(0, 1), (2, 3), (0, 2), (1, 3)]


@dataclasses.dataclass(frozen=True)
class Plan:
    """`fault` is "host", "pair" or "late", at the hosts in `at`. With `hosts` 0, the ranks share this one."""

    job: str
    fault: str = "none"
    at: tuple = ()
    mbit: int = MBIT
    hosts: int = HOSTS
    ranks: int = HOSTS
    seed: int = 0

    @classmethod
    def seeded(cls, job, fault, seed):
        draw = random.Random(f"{job} {fault} {seed}")
        at = tuple(sorted(draw.sample(range(HOSTS), {"pair": 2, "none": 0}.get(fault, 1))))
        if job == "mesh" and fault == "pair":
            at = draw.choice(MESH_GROUPS)
        return cls(job, fault, at, draw.choice([10, 20, 40] if job == "links" else [10, 20]), seed=seed)

    @property
    def label(self):
        return "-".join(map(str, [self.job, self.fault, *self.at, self.ranks, self.seed]))

    @property
    def names(self):
        return [f"host{place}" for place in self.at]

    @property
    def bytes_per_s(self):
        """What TCP can carry: a frame of 1,514 bytes holds 1,448."""
        return self.mbit * 1e6 / 8 * 1448 / 1514


class HostJobs(Launch):
    """`at_once` of them run side by side. `prefix` goes before `record`."""

    def __init__(self, folder, plans, at_once=1, prefix=(), env=()):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        with contextlib.ExitStack() as links:
            jobs = [{**vars(plan), "label": plan.label, "ends": self._ends(plan, links)} for plan in plans]
            record = [*prefix, AMPSCOPE, "record", "-o", self.folder / "all.db", "--"]
            command = [*record, TORCH_PYTHON, SCRIPT, folder, at_once, json.dumps(jobs)]
            result = run(*command, timeout=1200, env={**CACHE_BYTECODE, **dict(env)})
        self.output, self.errors, self.failed = result.stdout, result.stderr, []
        self.report = functools.cache(lambda plan: report(self.database(plan.label)))

    @staticmethod
    def _ends(plan, links):
        if not plan.hosts:
            return []
        link = links.enter_context(limited_link(MBIT, plan.hosts, burst_kb=16))
        if plan.fault == "host":
            link.limit_sender(*plan.at, plan.mbit)
        if plan.fault == "pair":
            link.limit_pair(*plan.at, plan.mbit)
        return [vars(end) for end in link.ends]

    def slow_links(self, plan):
        findings = self.report(plan)["findings"]
        return [(each["cause"], each["hosts"]) for each in findings if each["id"] == "slow_link"]

    def names_rightly(self, plan):
        return self.slow_links(plan) == ([(plan.fault, plan.names)] if plan.fault in ("host", "pair") else [])

    def rate_error(self, plan):
        """The largest among the links that the report calls slow, against the rate that was set."""
        links = self.report(plan)["links"]
        rates = [link["bytes_per_s"] for link in links if link["slow"] and link["rail"] is None]
        return max((abs(rate / plan.bytes_per_s - 1) for rate in rates), default=1)
