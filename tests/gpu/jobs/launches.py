"""launches.py SECONDS: prints the CPU's ns for each launch, in the second and the last tenth of a run."""

import json
import sys
import time

import torch

counter = torch.zeros(1, device="cuda" if torch.cuda.is_available() else "cpu")
costs = []
for _ in range(10):
    end, cpu_before, launches = time.monotonic() + float(sys.argv[1]) / 10, time.process_time_ns(), 0
    while time.monotonic() < end:
        for _ in range(100):
            counter.add_(1)
        launches += 100
        time.sleep(0.002)  # Keeps the recording small.
    costs.append((time.process_time_ns() - cpu_before) / launches)
print(json.dumps([costs[1], costs[-1]]))
