"""Runs the jobs of tests/jobs/memory/jobs/hungry.py, which hold much memory or run out of it."""

import functools
from pathlib import Path

from support import AMPSCOPE, ROOT, TORCH_PYTHON, report, run
from support.hook import CACHE_BYTECODE, Launch
from support.null_device import on_null_device

SCRIPT = ROOT / "tests" / "jobs" / "memory" / "jobs" / "hungry.py"
CAUSES = ("too_large", "batch", "leak", "fragmentation", "neighbour", "outside_pytorch")


def planted(cause, seed):
    return f"{cause}+seed={seed}+steps=40:2"


def line_of(comment):
    return next(number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1) if comment in line)


class HungryJobs(Launch):
    """Kernels compute nothing, so that a batch may be as large as a real one."""

    def __init__(self, folder, labels):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        record = [AMPSCOPE, "record", "-o", self.folder / "all.db", "--"]
        settings = {**CACHE_BYTECODE, "NULL_DEVICE_ARITHMETIC": "", "NULL_DEVICE_MEMORY_MIB": "1024"}
        command = [*on_null_device(folder), *record, TORCH_PYTHON, SCRIPT, folder, *labels]
        self.errors, self.failed = run(*command, timeout=300, env=settings).stderr, []
        self.report = functools.cache(lambda label: report(self.database(label)))

    def names_rightly(self, label):
        """The cause that was planted, on its rank, and in the step that the job says it died in."""
        rank = self.facts(label)[0]["planted"]["rank"]
        found = self.report(label)["memory"]["out_of_memory"] or {}
        truth = {"cause": label.partition("+")[0], "rank": rank, "step": self.facts(label)[rank]["step"]}
        return {key: found.get(key) for key in truth} == truth
