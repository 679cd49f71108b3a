"""Runs training loops that know nothing of ampscope: scenarios.py FOLDER NAME[:RANKS]...

Importing torch takes seconds, so each rank of each loop is a fork of this process. It writes what it knows
of itself to FOLDER/NAME:RANKS.RANK.json.
"""

import atexit
import hashlib
import json
import os
import sys
import traceback
from pathlib import Path

import frameworks
import loops
import planted
import recipes
import torch
import torch._dynamo
import torch.distributed as dist

MODULES = loops, planted, recipes, frameworks


def run_rank(folder, label, rank, ranks):
    name = label.split(":")[0]
    loop = next(getattr(module, name) for module in MODULES if hasattr(module, name))
    if ranks > 1:
        os.environ.update(
            RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo"
        )
        dist.init_process_group(
            "gloo", init_method=f"file://{folder}/{label}.store", rank=rank, world_size=ranks
        )
    torch.manual_seed(rank)
    facts = loop()
    digest = hashlib.sha256()
    for tensor in facts.pop("model").state_dict().values():
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        digest.update(local.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    facts.update(pid=os.getpid(), weights=digest.hexdigest())
    Path(folder, f"{label}.{rank}.json").write_text(json.dumps(facts))
    if ranks > 1:
        dist.barrier()


def start_rank(*arguments):
    if pid := os.fork():
        return pid
    try:
        run_rank(*arguments)
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    torch.set_num_threads(1)
    failed = []
    for label in sys.argv[2:]:
        ranks = int(label.partition(":")[2] or 1)
        children = [start_rank(sys.argv[1], label, rank, ranks) for rank in range(ranks)]
        if any([os.waitpid(pid, 0)[1] for pid in children]):
            failed.append(label)
    sys.exit(f"failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
