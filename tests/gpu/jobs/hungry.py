"""A job that fits, leaks, or gets a neighbour on its GPU: hungry.py HOW. Prints its figures as JSON."""

import json
import subprocess
import sys

import torch
from torch import nn

MIB = 1 << 20
NEIGHBOUR = """
import sys, torch
held = torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device="cuda")
print(flush=True)
sys.stdin.read()
"""

how, device = sys.argv[1], "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 2048), nn.GELU(), nn.Linear(2048, 64)) for _ in range(3)))
optimizer = torch.optim.AdamW(model.to(device).parameters())
kept = []
try:
    for step in range(4 if how == "fits" or device == "cpu" else 16):
        if how == "leaks" and device == "cuda":
            kept.append(torch.empty(torch.cuda.mem_get_info()[1] // 8, dtype=torch.uint8, device=device))
        if how == "neighbour" and device == "cuda" and step == 4:
            torch.cuda.empty_cache()
            other = subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdin=-1, stdout=-1)
            other.stdout.readline()
        model(torch.ones(4096, 64, device=device)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
finally:
    print(json.dumps({"peak": torch.cuda.max_memory_allocated() if device == "cuda" else None}), flush=True)
