"""A job of 10,000 kernels and 100 collectives a step, left under `record`: parts of bench_scale.py."""

import concurrent.futures
import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

from support import AMPSCOPE, TEST_PROGRAMS, run
from support.cost import measure
from support.watching import cpu_seconds, started

JOB = TEST_PROGRAMS / "week_job"
# The fast steps leave `record` some segments behind, which a real job does not.
SETTLING_S = 15
DEFAULT_SIZE_GB = (10 << 30) / 1e9


def megabytes_at_peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6 if "VmHWM:" in status else 0


def bytes_in(folder):
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.lstat().st_size
    return total


@contextlib.contextmanager
def recorded(database, ranks, fast_steps, *flags):
    """The job trains until it is ended."""
    script = f"for rank in $(seq 0 {ranks - 1}); do {JOB} $rank {ranks} {fast_steps} & done; wait"
    command = [AMPSCOPE, "record", "-f", "-o", database, *flags, "--", "sh", "-c", script]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def seconds_after_sigterm(process):
    began = time.monotonic()
    os.killpg(process.pid, signal.SIGTERM)
    process.wait()
    return time.monotonic() - began


def bytes_of_a_summary(folder, goals):
    sizes = []
    for steps in (10_000, 110_000):
        database = folder / "one.db"
        run(
            AMPSCOPE,
            "record",
            "-f",
            "-o",
            database,
            "--steps",
            "0:2",
            "--",
            JOB,
            0,
            8,
            steps,
            steps,
            timeout=1800,
        )
        sizes.append(database.stat().st_size)
    database.unlink()
    goals.at_most(
        "  bytes of a step and rank outside windows", (sizes[1] - sizes[0]) / 100_000, goal=512, form="{:.0f}"
    )


def long_recording(folder, goals, steps=600_000, ranks=8):
    print(
        f"record, {ranks} ranks of {steps:,} steps with 10,000 kernels and 100 collectives each", flush=True
    )
    bytes_of_a_summary(folder, goals)
    database = folder / "long.db"
    most_bytes = 0
    with recorded(database, ranks, steps) as process, concurrent.futures.ThreadPoolExecutor(1) as pool:
        paced = pool.submit(lambda: [process.stdout.readline() for _ in range(ranks)])
        while not paced.done():
            most_bytes = max(most_bytes, bytes_in(folder))
            time.sleep(2)
        time.sleep(SETTLING_S)
        memory, cpu = megabytes_at_peak(process), cpu_seconds(process)
        goals.at_most("  complete after SIGTERM", seconds_after_sigterm(process), goal=5, form="{:.1f} s")
    goals.under("  most on disk", most_bytes / 1e9, goal=DEFAULT_SIZE_GB, form="{:.2f} GB")
    goals.under("  memory of record", memory, goal=300, form="{:.0f} MB")
    with contextlib.closing(sqlite3.connect(database)) as tables:
        [(rows, with_detail)] = tables.execute("SELECT count(*), count(compute_ns) FROM merged_steps")
    size = database.stat().st_size / 1e9
    print(f"  database {size:.2f} GB: {rows:,} steps of ranks, {with_detail:,} with detail")
    print(f"  CPU of record {cpu:.0f} s")
    for flags in (["--last", "100"], []):
        cost = measure(AMPSCOPE, "report", database, *flags, "-o", folder / "report.txt")
        print(f"  report {' '.join(flags):10} {cost}", flush=True)

    with recorded(database, ranks, 0) as process:
        time.sleep(10)
        goals.at_most(
            "  complete after SIGTERM inside a window",
            seconds_after_sigterm(process),
            goal=5,
            form="{:.1f} s",
        )
    database.unlink()


def wide_watch(folder, goals, ranks=512, seconds=60):
    print(f"watch, {ranks} ranks with steps of 200 ms", flush=True)
    database = folder / "wide.db"
    with recorded(database, ranks, 0, "--steps", "1000000:") as process:
        time.sleep(30)
        with started(AMPSCOPE, "watch", database, "--format", "json") as watch:
            assert any(len(json.loads(line).get("ranks", ())) == ranks for line in watch.stdout)
            before = cpu_seconds(watch)
            time.sleep(seconds)
            goals.at_most(
                "  share of a core", (cpu_seconds(watch) - before) / seconds, goal=0.1, form="{:.3f}"
            )
            goals.at_most("  memory", megabytes_at_peak(watch), goal=500, form="{:.0f} MB")
        seconds_after_sigterm(process)
    database.unlink()


def wide_report(folder, goals, ranks=512, steps=20_000):
    print(
        f"report, {ranks} ranks of {steps:,} steps, of which the first 20 have detail but no kernels",
        flush=True,
    )
    database = folder / "wide.db"
    run(TEST_PROGRAMS / "simulated_run", database, ranks, steps, 100, 20, timeout=1800)
    cost = measure(AMPSCOPE, "report", database, "-o", folder / "report.txt")
    database.unlink()
    # The limits are above what was measured: by half for time, which is noisy, and by a tenth for memory.
    goals.at_most("  CPU time", cost.cpu, goal=30, limit=90, form="{:.0f} s")
    goals.at_most("  memory", cost.megabytes, goal=1000, limit=6000, form="{:.0f} MB")
