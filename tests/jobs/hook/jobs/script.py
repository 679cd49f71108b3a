"""A whole DDP script: script.py WIDTH SECONDS. From step 5 on, rank 1 is that much late."""

import sys
import time

import torch
import torch.distributed as dist

width, late = int(sys.argv[1]), float(sys.argv[2])
torch.set_num_threads(1)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(width, width, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(10):
    if step >= 5 and dist.get_rank() == 1:
        time.sleep(late)
    optimizer.zero_grad()
    model(torch.randn(2, width)).square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
