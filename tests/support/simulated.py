"""Profiler traces of a made-up data-parallel job, for tests that need known times."""

import json
import os
from pathlib import Path


def write_trace(path, step_times, kernel="gemm", rank=None, comm=1000, elements=1 << 20):
    """Each step is one kernel and then an allreduce of `comm` microseconds. Times are in microseconds."""
    events, now = [], 1_000_000

    def event(category, name, start, duration, tid=1, **args):
        events.append(
            {
                "ph": "X",
                "cat": category,
                "name": name,
                "pid": 1,
                "tid": tid,
                "ts": start,
                "dur": duration,
                "args": args,
            }
        )

    sizes = {"Collective name": "allreduce", "In msg nelems": elements, "dtype": "Float", "Group size": 2}
    for step, time in enumerate(step_times, 1):
        event("user_annotation", f"ProfilerStep#{step}", now, time)
        for index, (name, start, duration, args) in enumerate(
            [(kernel, now, time - comm, {}), ("ncclDevKernel_AllReduce", now + time - comm, comm, sizes)]
        ):
            event("cuda_runtime", "cudaLaunchKernel", now, 1, correlation=2 * step + index)
            event(
                "kernel", name, start, duration, tid=7 + index, device=0, correlation=2 * step + index, **args
            )
        event("user_annotation", "Optimizer.step#SGD.step", now + time - 2, 1)
        now += time
    header = {} if rank is None else {"distributedInfo": {"rank": rank}}
    Path(path).write_text(json.dumps({**header, "traceEvents": events}))
    return path


def write_ranks(folder, ranks, step_times):
    """Equal ranks, told apart by their file names."""
    folder.mkdir()
    first = write_trace(folder / "rank0.json", step_times)
    for rank in range(1, ranks):
        os.link(first, folder / f"rank{rank}.json")
