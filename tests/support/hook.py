"""Runs the loops of tests/tracer/hook/jobs, and gives each a recording of its own."""

import contextlib
import functools
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from support import AMPSCOPE, ROOT, TORCH_PYTHON, report, run

JOBS = ROOT / "tests" / "tracer" / "hook" / "jobs"
# Compiling PyTorch's source anew would take longer than the loops do.
CACHE_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}
AMP_FINDINGS = {
    *("scale_collapse", "scale_unstable", "incurable_overflow", "skip_disagreement", "periodic_skips"),
    *("scheduler_on_skips", "never_updated", "ranks_diverged"),
}


def rows(database, query):
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(query).fetchall()


def alarms(result):
    return {finding["id"]: finding for finding in result["findings"] if finding["severity"] != "info"}


class Launch:
    """Loops are named NAME or NAME:RANKS. `flags` are those of `record`; None runs without it."""

    def __init__(self, folder, labels, flags=()):
        self.folder = Path(folder)
        record = [] if flags is None else [AMPSCOPE, "record", "-o", self.folder / "all.db", *flags, "--"]
        command = [*record, TORCH_PYTHON, JOBS / "scenarios.py", folder, *labels]
        self.errors = run(*command, timeout=600, expect=None, env=CACHE_BYTECODE).stderr
        self.report = functools.cache(lambda label: report(self.database(label)))

    def facts(self, label):
        """What each rank says of itself."""
        paths = sorted(self.folder.glob(f"{label}.[0-9].json"))
        if not paths and label.startswith("fsdp") and "FSDP requires CUDA" in self.errors:
            pytest.skip("this PyTorch has no fully_shard on a CPU")
        assert paths, self.errors[-6000:]
        return [json.loads(path.read_text()) for path in paths]

    def database(self, label):
        path = self.folder / f"{label}.db"
        if not path.exists():
            shutil.copy(self.folder / "all.db", path)
            pids = ",".join(str(facts["pid"]) for facts in self.facts(label))
            rows(path, f"DELETE FROM processes WHERE pid NOT IN ({pids})")
        return path

    def rows(self, label, query):
        return rows(self.database(label), query)
