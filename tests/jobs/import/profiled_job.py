"""Two Gloo ranks under torch.profiler, with a plain and then a fused optimizer. Step 2 overflows."""

import os
import sys
import time

import torch
import torch.distributed as dist

folder = sys.argv[1]
child = os.fork()
rank = 0 if child else 1
torch.set_num_threads(1)
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
for kind in ("plain", "fused"):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 16))
    optimizer = torch.optim.Adam(model.parameters(), fused=kind == "fused")
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=4, repeat=1)
    with torch.profiler.profile(
        schedule=schedule, record_shapes=True, with_stack=kind == "plain"
    ) as profiler:
        for step in range(5):
            optimizer.zero_grad()
            loss = model(torch.ones(4, 32)).sum() * (float("inf") if (step, rank) == (2, 1) else 1)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            # Gloo's thread ends its range after it has woken this one. The profiler must not stop first.
            time.sleep(0.1 * (step == 4))
            profiler.step()
    assert scaler.get_scale() == 2
    profiler.export_chrome_trace(f"{folder}/{kind}-{rank}.json")
dist.destroy_process_group()
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 0)
