"""Runs the loops of tests/jobs/hook/jobs, and gives each a recording of its own."""

import ast
import contextlib
import functools
import json
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

from support import AMPSCOPE, ROOT, TORCH_PYTHON, quality, report, run
from support.null_device import on_null_device

JOBS = ROOT / "tests" / "jobs" / "hook" / "jobs"
STEPS = 12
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

    script = JOBS / "scenarios.py"

    def __init__(self, folder, labels, flags=(), device="cpu"):
        self.folder = Path(folder)
        record = [] if flags is None else [AMPSCOPE, "record", "-o", self.folder / "all.db", *flags, "--"]
        command = [*record, TORCH_PYTHON, self.script, folder, *labels]
        prefix = on_null_device(folder) if device == "cuda" else []
        result = run(
            *prefix, *command, timeout=900, expect=None, env={**CACHE_BYTECODE, "LOOP_DEVICE": device}
        )
        self.errors = result.stderr
        # A loop that fails is for its own tests to report, and must not take the others' with it.
        named = re.search(r"^failed: (\[.*\])$", self.errors, re.MULTILINE)
        self.failed = ast.literal_eval(named[1]) if named else []
        assert result.returncode == (1 if self.failed else 0), self.errors[-6000:]
        self.report = functools.cache(lambda label: report(self.database(label)))

    def facts(self, label):
        """What each rank says of itself."""
        paths = sorted(self.folder.glob(f"{label}.[0-9].json"))
        if not paths and "fsdp" in label and "FSDP requires CUDA" in self.errors:
            pytest.skip("this PyTorch has no fully_shard on a CPU")
        if not paths and label.endswith("scripted") and "has no attribute 'script'" in self.errors:
            pytest.skip("this PyTorch has no torch.jit.script")
        assert paths and label not in self.failed, self.errors[-6000:]
        return [json.loads(path.read_text()) for path in paths]

    def database(self, label):
        path = self.folder / f"{label}.db"
        if not path.exists():
            part = shutil.copy(self.folder / "all.db", self.folder / f"{label}.part.db")
            pids = ",".join(str(facts["pid"]) for facts in self.facts(label))
            rows(part, f"DELETE FROM processes WHERE pid NOT IN ({pids})")
            # Steps and collectives are merged anew, without the other loops' ranks.
            run(AMPSCOPE, "import", part, "-o", path)
        return path

    def rows(self, label, query):
        return rows(self.database(label), query)


def check_steps_and_skips(launch, loop):
    """They are those that the loop counted itself."""
    facts, result = launch.facts(loop), launch.report(loop)
    assert [(step["rank"], step["step"], step["outcome"]) for step in result["steps"]] == [
        (rank, step, "skipped" if step in own["skipped"] else "applied")
        for rank, own in enumerate(facts)
        for step in range(STEPS)
    ]
    assert result["amp"]["skipped"] == len(facts[0]["skipped"])
    if "scale" in facts[0]:
        assert facts[0]["skipped"], "the first scale was meant to be too high"
        assert result["amp"]["final_scale"] == facts[0]["scale"]
    assert not alarms(result).keys() & AMP_FINDINGS
    assert not quality(result).keys() & {"hook_failed", "collectives_unmatched", "step_end_guessed"}
    assert not result["open_ranges"]
    query = "SELECT DISTINCT name FROM ranges"
    assert {name for (name,) in launch.rows(loop, query)} >= {"step", "forward", "backward", "optimizer"}
