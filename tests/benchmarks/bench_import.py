"""Reading traces: CPU time and memory beside HolisticTraceAnalysis, and on very large inputs.

Arguments choose parts: peer, large, kernels, ranks. The large ones need 4 GB in TMPDIR.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from support import AMPSCOPE, BUILD, TRACES
from support.cost import measure
from support.foreign import ALLREDUCE, GEMM, MIB, host, kernel
from support.goals import Goals

PEER_PACKAGES = ["HolisticTraceAnalysis==0.5.0", "pandas==2.2.3"]
PEER_SCRIPT = """
import sys
from hta.trace_analysis import TraceAnalysis
print(TraceAnalysis(trace_dir=sys.argv[1]).get_comm_comp_overlap(visualize=False))
"""
MOST_CPU_SHARE, MOST_MEMORY_SHARE, MOST_MEGABYTES = 1 / 60, 1 / 4, 500
# `report` misses its goal. Its worst of three runs took 1/39 of the peer's CPU time, and a quarter more is
# allowed for noise.
CPU_SHARE_LIMIT = 1.25 / 39
MOST_GROWTH = 1.6  # Of the time for each byte, from an eighth of the size to the whole.


def our_costs(source, scratch, rounds=1):
    costs = {
        "report": measure(AMPSCOPE, "report", source, "-o", scratch / "report.json", rounds=rounds),
        "import": measure(AMPSCOPE, "import", source, "-f", "-o", scratch / "run.db", rounds=rounds),
    }
    (scratch / "run.db").unlink()
    return costs


def beside_the_peer(scratch, goals):
    folder = TRACES / "kineto/v100-2020-allreduces"
    if not folder.is_dir():
        print(f"No comparison with HolisticTraceAnalysis: {folder} is absent")
        return
    python = BUILD / "hta-venv/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PEER_PACKAGES], check=True)
    peer = measure(python, "-c", PEER_SCRIPT, folder, rounds=3)
    ours = our_costs(folder, scratch, rounds=9)
    print(f"{folder.name}, medians\n  HolisticTraceAnalysis {peer}")
    for name, cost in ours.items():
        time, memory = peer.cpu / cost.cpu, peer.megabytes / cost.megabytes
        print(f"  {name:21} {cost}  1/{time:.0f} of its CPU time, 1/{memory:.0f} of its memory")
    cpu, memory = ours["report"].cpu / peer.cpu, ours["report"].megabytes / peer.megabytes
    goals.at_most(
        "  report's share of its CPU time", cpu, goal=MOST_CPU_SHARE, limit=CPU_SHARE_LIMIT, form="{:.1%}"
    )
    goals.at_most("  report's share of its memory", memory, goal=MOST_MEMORY_SHARE, form="{:.1%}")


def step_text(kernels, kernels_only):
    """One step in the layout of PyTorch's files. "@" stands for the leading digits of its times and ids."""
    sizes = {"Collective name": "allreduce", "In msg nelems": MIB, "Group size": 256, "dtype": "Float"}
    usual = {"queued": 0, "context": 1, "registers per thread": 32, "shared memory": 0, "grid": [80, 1, 1]}
    if kernels_only:
        # The rest of what PyTorch writes for every kernel.
        usual |= {"External id": 1, "blocks per SM": 0.740741, "warps per SM": 2.962963, "block": [128, 1, 1]}
        usual |= {"est. achieved occupancy %": 5}
    events = [host("ProfilerStep#@", "<@00000>", 100_000)]
    for index in range(kernels):
        offset = 90_000 * index // kernels
        at, later, link = f"<@{offset:05}.125>", f"<@{offset + 30:05}.250>", f"<@{index:05}>"
        if not kernels_only:
            events += [
                host(name, at, 9.5, "cpu_op", **{"External id": link})
                for name in ("aten::linear", "aten::mm")
            ]
            events += [host("cudaLaunchKernel", at, 4.5, "cuda_runtime", cbid=211, correlation=link)]
        if index % 100 == 99:
            events += [kernel(ALLREDUCE, later, 900.5, stream=20, correlation=link, **usual, **sizes)]
        else:
            events += [kernel(GEMM, later, 40.5, correlation=link, **usual)]
    text = "".join(f"  {json.dumps(event)},\n" for event in events)
    return text.replace('"<', "").replace('>"', "")


def write_trace(path, size, kernels_only=False, rank=0, world=1):
    """Returns how many kernels it holds."""
    kernels = 1000
    text, steps = step_text(kernels, kernels_only), 0
    with path.open("w") as out:
        info = json.dumps({"rank": rank, "world_size": world})
        out.write(f'{{"schemaVersion": 1, "distributedInfo": {info}, "traceEvents": [\n')
        while out.tell() < size:
            steps += 1
            out.write(text.replace("@", str(steps)))
        out.write('  {"name": "Record Window End", "ph": "i"}\n]}\n')
    return kernels * steps


def write_ranks(folder, size):
    world = 256 * size // (2 * 10**9)
    return sum(
        write_trace(folder / f"{rank}.json", size // world, rank=rank, world=world) for rank in range(world)
    )


def at_scale(title, write, scratch, goals):
    print(title)
    costs = []
    for size in (250 * 10**6, 2 * 10**9):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            kernels = write(Path(folder), size)
            costs.append(our_costs(folder, scratch))
        lanes = json.loads((scratch / "report.json").read_text())["lanes"]
        assert sum(lane["kernels"] for lane in lanes) == kernels
        for name, cost in costs[-1].items():
            print(f"  {size / 1e9:4} GB {len(lanes):3} ranks {kernels:9,} kernels  {name} {cost}", flush=True)
    small, large = costs
    for name, cost in large.items():
        goals.under(f"  {name}: memory", cost.megabytes, goal=MOST_MEGABYTES, form="{:.0f} MB")
        growth = cost.cpu / (8 * small[name].cpu)
        goals.at_most(f"  {name}: growth of CPU time a byte", growth, goal=MOST_GROWTH, form="{:.2f} times")


PARTS = {
    "peer": beside_the_peer,
    "large": partial(
        at_scale,
        "One trace of operators, launches and kernels",
        lambda to, size: write_trace(to / "0.json", size),
    ),
    "kernels": partial(
        at_scale,
        "One trace of kernels alone",
        lambda to, size: write_trace(to / "0.json", size, kernels_only=True),
    ),
    "ranks": partial(at_scale, "Many ranks", write_ranks),
}


def main():
    print(f"{len(os.sched_getaffinity(0))} cores")
    goals = Goals()
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or PARTS:
            PARTS[name](Path(scratch), goals)
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
