"""What the end-to-end tests and the benchmarks share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("AMPSCOPE_BUILD", ROOT / "build"))
TRACES = Path(os.environ.get("AMPSCOPE_TRACES", ROOT.parent / "shared" / "traces"))
TORCH_PYTHON = os.environ.get("AMPSCOPE_PYTHON", sys.executable)
AMPSCOPE = BUILD / "bin" / "ampscope"
TRAINER = BUILD / "bin" / "ampscope-trainer"
TEST_PROGRAMS = BUILD / "tests" / "bin"
DDP_JOB = ROOT / "tests" / "support" / "ddp_job.py"


def run(*command, expect=0, timeout=120, env=None, **options):
    """Runs a command with `env` added, and checks its exit code unless `expect` is None."""
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="backslashreplace",
        timeout=timeout,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert expect is None or result.returncode == expect, (
        f"exit code {result.returncode} from {command}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    )
    return result


def ampscope(*arguments, **options):
    return run(AMPSCOPE, *arguments, **options)


def report(*arguments):
    return json.loads(ampscope("report", "--format", "json", *arguments).stdout)


def quality(result):
    """A report's data_quality counts, by id."""
    return {note["id"]: note["count"] for note in result["data_quality"]}


def find_nsys():
    """Nsight Systems from AMPSCOPE_NSYS, the PATH or scripts/install-nsys; None if there is none."""
    installed = sorted(Path.home().glob(".cache/ampscope/nsight/**/host/target-linux-x64/nsys"))
    return os.environ.get("AMPSCOPE_NSYS") or shutil.which("nsys") or next(map(str, installed), None)
