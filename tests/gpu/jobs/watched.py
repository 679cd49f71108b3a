"""Trains for some seconds, and prints as JSON what nvidia-smi says of its GPU halfway through."""

import json
import shutil
import subprocess
import time

import torch

FIELDS = "index", "clocks.sm", "enforced.power.limit", "pcie.link.width.current"
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(256, 256).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        optimizer.zero_grad()
        model(torch.ones(64, 256, device=device)).mean().backward()
        optimizer.step()
        time.sleep(0.005)


train(3)
asking = None
if device == "cuda" and shutil.which("nvidia-smi"):
    own = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
    command = ["nvidia-smi", own, f"--query-gpu={','.join(FIELDS)}", "--format=csv,noheader,nounits"]
    asking = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
train(3)
print(json.dumps(dict(zip(FIELDS, asking.communicate()[0].strip().split(", "))) if asking else {}))
