"""Runs training loops that know nothing of ampscope: scenarios.py FOLDER NAME[:RANKS]...

Importing torch takes seconds, so each rank of each loop is a fork of this process. It writes what it knows
of itself to FOLDER/NAME:RANKS.RANK.json.
"""

import atexit
import ctypes
import gc
import hashlib
import json
import os
import signal
import sys
import traceback
from pathlib import Path

import eventful
import frameworks
import loops
import on_gpu
import planted
import recipes
import slow_lines
import torch
import torch._dynamo
import torch.distributed as dist
import unnoticed

MODULES = loops, planted, recipes, eventful, frameworks, on_gpu, unnoticed, slow_lines


def loop_of(label):
    name = label.split(":")[0]
    return next(getattr(module, name) for module in MODULES if hasattr(module, name))


def join_group(folder, label, rank, ranks):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo")
    options = {"backend": "gloo"}
    if loops.DEVICE == "cuda":
        torch.cuda.set_device(rank)
        dist.set_debug_level_from_env()
        options = {"backend": "nccl", "device_id": torch.device("cuda", rank)}
    dist.init_process_group(
        init_method=f"file://{folder}/{label}.store", rank=rank, world_size=ranks, **options
    )


def run_rank(folder, label, rank, ranks):
    loop, path = loop_of(label), Path(folder, f"{label}.{rank}.json")
    os.environ.update(getattr(loop, "environment", {}))
    if ranks > 1:
        join_group(folder, label, rank, ranks)
    if getattr(loop, "hangs", False):
        path.write_text(json.dumps({"pid": os.getpid()}))
    torch.manual_seed(rank)
    facts = loop()
    digest = hashlib.sha256()
    for tensor in facts.pop("model").state_dict().values():
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        digest.update(local.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    facts.update(pid=os.getpid(), weights=digest.hexdigest())
    path.write_text(json.dumps(facts))
    if ranks > 1:
        dist.barrier()
        if loops.DEVICE == "cuda":
            dist.destroy_process_group()


def start_rank(*arguments):
    if pid := os.fork():
        return pid
    try:
        run_rank(*arguments)
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    if loops.DEVICE == "cuda":
        ctypes.PyDLL(None).exit(0)  # CUPTI hands over its last records in a handler of C's.
    os._exit(0)


def main():
    torch.set_num_threads(1)
    if arithmetic := os.environ.get("NULL_DEVICE_ARITHMETIC"):
        ctypes.CDLL(arithmetic)  # Once, and not in every child.
    gc.freeze()
    failed, hanging = [], []
    for label in sys.argv[2:]:
        ranks = int(label.partition(":")[2] or 1)
        children = [start_rank(sys.argv[1], label, rank, ranks) for rank in range(ranks)]
        if getattr(loop_of(label), "hangs", False):
            hanging += [(label, pid) for pid in children]
        elif any([os.waitpid(pid, 0)[1] for pid in children]):
            failed.append(label)
    failed += [label for label, pid in hanging if os.waitpid(pid, 0)[1] != signal.SIGALRM]
    sys.exit(f"failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
