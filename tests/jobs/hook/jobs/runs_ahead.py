"""Waits for its GPU only in every tenth step, and prints the mean time of a step. Argument: micro-batches."""

import sys
import time

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 64)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
batch = torch.randn(32, 64, device="cuda")
waits = []
for step in range(50):
    for _ in range(int(sys.argv[1])):
        loss = model(batch).square().mean()
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 10 == 9:
        loss.item()
        waits.append(time.monotonic_ns())
print((waits[-1] - waits[0]) / 40)
