"""DDP on one rank with a fused optimizer, which never waits for the GPU. Prints its figures as JSON."""

import hashlib
import json
import os

import torch
import torch.distributed as dist
from torch import nn

on_gpu = torch.cuda.is_available()
device, backend = ("cuda", "nccl") if on_gpu else ("cpu", "gloo")
os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
torch.manual_seed(0)
layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.Linear(64, 8)).to(device)
layers[2].register_forward_hook(lambda module, inputs, output: output * 1e9 if step == 9 else None)
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
scaler = torch.amp.GradScaler(device, init_scale=256)

for step in range(16):
    # DDP itself waits while it lays out its buckets.
    if on_gpu and step == 2:
        torch.cuda.set_sync_debug_mode("error")
    optimizer.zero_grad()
    with torch.autocast(device, torch.float16):
        loss = model(torch.randn(32, 64, device=device)).float().square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()

if on_gpu:
    torch.cuda.set_sync_debug_mode("default")
weights = hashlib.sha256(b"".join(each.detach().cpu().numpy().tobytes() for each in model.parameters()))
dist.destroy_process_group()
print(json.dumps({"weights": weights.hexdigest(), "scale": scaler.get_scale(), "backend": backend}))
