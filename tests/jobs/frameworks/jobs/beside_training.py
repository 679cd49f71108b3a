"""Two ranks, each with a process beside it that does not train: beside_training.py (saver | server)"""

import os
import subprocess
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoints
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType


def train(kind):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if kind == "server" else torch.device("cpu")
    dist.init_process_group("nccl" if kind == "server" else "gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8, device=device))
    optimizer, saving = torch.optim.SGD(model.parameters(), 0.1), None
    for step in range(12):
        model(torch.randn(4, 8, device=device)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 5 and kind == "server":
            subprocess.run([sys.executable, __file__, "serve"], check=True)
        elif step == 5:
            saving = checkpoints.async_save(
                model.state_dict(),
                checkpoint_id="checkpoint",
                process_group=dist.new_group(),
                async_checkpointer_type=AsyncCheckpointerType.PROCESS,
            )
    if saving:
        saving.result()
    dist.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        with torch.no_grad():
            torch.nn.Linear(8, 8, device="cuda")(torch.ones(8, device="cuda")).sum().item()
    else:
        train(sys.argv[1])
