"""Rank 2 of 4 leaves out an allreduce, and every rank writes its flight recorder's dump in both forms."""

import datetime
import multiprocessing
import os
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist


def run_rank(folder, rank, all_have_dumped):
    dist.init_process_group("gloo", f"file://{folder}/store", datetime.timedelta(minutes=2), 4, rank)
    for _ in range(5):
        dist.all_reduce(torch.ones(8))
    if rank != 2:
        options = dist.AllreduceOptions()
        options.timeout = datetime.timedelta(seconds=1)
        work = dist.group.WORLD.allreduce([torch.ones(8)], options)
        try:
            work.wait()
        except RuntimeError:
            (folder / "log" / f"{rank}.txt").write_text(
                f"[rank{rank}]: {traceback.format_exc().splitlines()[-1]}\n"
            )
    c10d = torch._C._distributed_c10d
    (folder / "pickled" / f"trace_{rank}").write_bytes(c10d._dump_fr_trace())
    (folder / "json" / f"worker{rank}.dump").write_bytes(c10d._dump_fr_trace_json())
    all_have_dumped.wait()


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE="100")
    folder, barrier = Path(sys.argv[1]), multiprocessing.Barrier(4)
    for name in ("pickled", "json", "log"):
        (folder / name).mkdir()
    ranks = [multiprocessing.Process(target=run_rank, args=(folder, rank, barrier)) for rank in range(4)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join()
