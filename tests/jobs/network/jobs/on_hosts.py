"""on_hosts.py FOLDER AT_ONCE JOBS: runs each job of a JSON list, which tests/support/hosts.py makes.

Each rank is a fork of this process that enters its host's network namespace and takes that host's name.
"""

import atexit
import contextlib
import ctypes
import gc
import json
import os
import runpy
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path

import ampscope
import torch
import torch._dynamo
import torch.distributed as dist

LIBC = ctypes.CDLL(None, use_errno=True)
NEW_NET, NEW_UTS, SET_NAME = 0x40000000, 0x04000000, 15
FOLDER = Path(sys.argv[1])


def is_planted(job, rank):
    return rank in job["at"]


def join(job, rank, backend="gloo"):
    store = f"file://{FOLDER / job['label']}.store"
    dist.init_process_group(backend, init_method=store, rank=rank, world_size=job["ranks"])


def links(job, rank):
    if job["fault"] == "late" and is_planted(job, rank):
        time.sleep(1)
        reduce = dist.all_reduce
        dist.all_reduce = lambda *args: (time.sleep(0.03), reduce(*args))
    sys.argv = ["links", "--max-mib", "1", "--timeout", "120"]
    runpy.run_module("ampscope.links", run_name="__main__")


def ddp(job, rank):
    join(job, rank)
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(24):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 256)).square().mean()
        time.sleep(0.02)
        loss.backward()
        optimizer.step()


def mesh(job, rank):
    """Four ranks in two rows and two columns."""
    join(job, rank)
    groups = {ranks: dist.new_group(list(ranks)) for ranks in [(0, 1), (2, 3), (0, 2), (1, 3)]}
    for _ in range(10):
        with ampscope.step():
            with ampscope.phase("forward"):
                time.sleep(0.1 if job["fault"] == "late" and is_planted(job, rank) else 0.02)
            for ranks, group in groups.items():
                if rank in ranks:
                    dist.all_reduce(torch.zeros(64_000 if ranks[1] - ranks[0] == 1 else 80_000), group=group)


def compete(core, seconds):
    """Three busy processes on one core, which end by themselves."""
    for _ in range(3):
        if os.fork() == 0:
            LIBC.prctl(SET_NAME, b"busy_neighbour")
            os.sched_setaffinity(0, {core})
            end = time.monotonic() + seconds
            while time.monotonic() < end and os.getppid() != 1:
                pass
            os._exit(0)


def paced(job, rank):
    """Each rank has a core. The fault is a "neighbour" on it, one that comes "later", or "sleep"."""
    core = sorted(os.sched_getaffinity(0))[rank]
    os.sched_setaffinity(0, {core})
    # The neighbours drive the machine's other work onto the other rank's core, where it must not count.
    with contextlib.suppress(PermissionError):
        os.nice(-15)
    join(job, rank)
    fault = job["fault"] if is_planted(job, rank) else "none"
    start, is_over = time.monotonic(), torch.zeros(1)
    seconds, neighbour_at = (10, 5.5) if job["fault"] == "later" else (4.5, 0)
    while not is_over.item():
        if fault in ("neighbour", "later") and time.monotonic() - start >= neighbour_at:
            compete(core, seconds - neighbour_at)
            fault = "none"
        with ampscope.step():
            with ampscope.phase("forward"):
                end = time.thread_time() + 0.04
                while time.thread_time() < end:
                    pass
                time.sleep(0.12 if fault == "sleep" else 0.02)
            is_over.fill_(time.monotonic() - start > seconds)
            dist.all_reduce(is_over)


SLOW_GPUS = {
    "hot": "reasons 32\nclock 660\n",
    "busy_stranger": "stranger 50\n",
    "idle_stranger": "stranger 0\n",
}


def on_gpu(job, rank):
    """The planted rank's GPU is slow and in a state of SLOW_GPUS, or has an "xid" that ends the job."""
    device = rank + (2 if job["fault"] in ("xid", "idle_stranger") else 0)
    is_slow = job["fault"] in SLOW_GPUS
    state = FOLDER / f"null-device-gpu-{device}"
    is_sick = is_planted(job, rank)
    if is_sick and is_slow:
        state.write_text(SLOW_GPUS[job["fault"]])
    torch.cuda.set_device(device)
    join(job, rank, "nccl")
    model, batch = torch.nn.Linear(8, 8).cuda(), torch.zeros(2, 8, device="cuda")
    for _ in range(28 if is_slow else 60):
        with ampscope.step():
            model(batch)
            for _ in range(14 if is_sick and is_slow else 4):
                batch.add_(1)
            dist.all_reduce(batch)
            torch.cuda.synchronize()
    if job["fault"] == "xid":
        if is_sick:
            state.write_text("xid 79\n")
            error = RuntimeError("CUDA error: unspecified launch failure")
            sys.excepthook(RuntimeError, error, None)
        ctypes.PyDLL(None).exit(int(is_sick))
    dist.destroy_process_group()


def real_nccl(job, rank):
    """The real library starts, and logs as it would in a job. The fault is when the job asks for its log."""
    if job["fault"] == "before":
        os.environ["NCCL_DEBUG"] = "INFO"
    join(job, rank, "nccl")
    if job["fault"] == "after":
        os.environ["NCCL_DEBUG"] = "INFO"
    if job["fault"] == "none":
        show = "import os; print({name: os.environ[name] for name in os.environ if 'NCCL_DEBUG' in name})"
        with (FOLDER / "children.out").open("w") as file:
            for prefix in ([], ["env", "NCCL_DEBUG=INFO"]):
                subprocess.run([*prefix, sys.executable, "-c", show], stdout=file, check=True)
    library = ctypes.CDLL(str(Path(torch.__file__).parents[1] / "nvidia/nccl/lib/libnccl.so.2"))
    printed = os.open(FOLDER / f"{job['label']}.out", os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(printed, stream)
    library.ncclGetUniqueId(ctypes.create_string_buffer(128))
    LIBC.fflush(None)
    for log in Path(os.environ["AMPSCOPE_SPOOL"]).glob(f"*-{os.getpid()}.nccl"):
        (FOLDER / f"{job['label']}.logged").write_text(log.read_text())
        # Without a GPU it gets no further, so the rest of its log is made up.
        with contextlib.suppress(FileNotFoundError), log.open("a") as file:
            file.write((FOLDER / "rest.log").read_text())
    with ampscope.step():
        dist.all_reduce(torch.zeros(1, device="cuda"))
    assert not LIBC.getenv(b"NCCL_DEBUG_FILE")


def run_rank(job, rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(job["ranks"]), GLOO_SOCKET_IFNAME="lo")
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    if ends := job["ends"]:
        place = rank * len(ends) // job["ranks"]
        namespace = os.open(f"/run/netns/{ends[place]['namespace']}", os.O_RDONLY)
        assert LIBC.setns(namespace, NEW_NET) == LIBC.unshare(NEW_UTS) == 0
        socket.sethostname(f"host{place}")
        os.environ.update(MASTER_ADDR=ends[0]["address"], GLOO_SOCKET_IFNAME=ends[place]["interface"])
    (FOLDER / f"{job['label']}.{rank}.json").write_text(json.dumps({"pid": os.getpid()}))
    globals()[job["job"]](job, rank)


def start_rank(job, rank):
    if pid := os.fork():
        return pid
    try:
        run_rank(job, rank)
        if dist.is_initialized() and job["ranks"] > 1:
            dist.barrier()
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    ctypes.PyDLL(None).exit(0)  # The recording ends in a handler of C's.


def main():
    torch.set_num_threads(1)
    gc.freeze()
    jobs, at_once = json.loads(sys.argv[3]), int(sys.argv[2])
    for first in range(0, len(jobs), at_once):
        batch = jobs[first : first + at_once]
        children = [(job, start_rank(job, rank)) for job in batch for rank in range(job["ranks"])]
        failed = [job["label"] for job, pid in children if os.waitpid(pid, 0)[1] and job["fault"] != "xid"]
        assert not failed, failed


main()
