"""A recorded job that makes steps on demand, and `ampscope watch` beside it."""

import contextlib
import subprocess
import sys
from pathlib import Path

from support import AMPSCOPE, BUILD, ROOT

OBEDIENT_JOB = ROOT / "tests" / "system" / "watch" / "obedient.py"


def cpu_seconds(process):
    """Of all its threads."""
    tasks = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


@contextlib.contextmanager
def started(*command, **options):
    with subprocess.Popen(
        [str(word) for word in command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


class Job:
    def __init__(self, process, database):
        self.process, self.database = process, database

    def train(self, steps, seconds=0):
        print(steps, seconds, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(120) == 0


@contextlib.contextmanager
def obedient_job(folder):
    command = [sys.executable, OBEDIENT_JOB, BUILD / "lib" / "ampscope" / "python"]
    with started(AMPSCOPE, "record", "--no-hook", "-o", folder / "run.db", "--", *command) as process:
        yield Job(process, folder / "run.db")
