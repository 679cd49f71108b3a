"""What a refresh of `ampscope watch` costs after 1,000 steps and after 100,000."""

import json
import sys
import tempfile
from pathlib import Path

from support import AMPSCOPE
from support.goals import Goals
from support.watching import cpu_seconds, obedient_job, started


def refreshes(process):
    """It sleeps once for each."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])


def cost_after(steps):
    with tempfile.TemporaryDirectory() as folder, obedient_job(Path(folder)) as job:
        job.train(steps)
        with started(AMPSCOPE, "watch", job.database, "--format=json") as watch:
            assert json.loads(watch.stdout.readline())["step"] == steps - 1
            job.train(150, 0.02)
            before = cpu_seconds(watch), refreshes(watch)
            job.train(500, 0.02)
            return (cpu_seconds(watch) - before[0]) / (refreshes(watch) - before[1])


def main():
    early, late = cost_after(1_000), cost_after(100_000)
    print(f"a refresh: {early * 1e3:.2f} ms of CPU after 1,000 steps, and {late * 1e3:.2f} ms after 100,000")
    goals = Goals()
    # It should cost no more. The 20% is for noise.
    goals.at_most("the later over the earlier", late / early, goal=1.2, form="{:.2f} times")
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
