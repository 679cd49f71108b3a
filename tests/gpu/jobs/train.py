"""A small transformer that launches the same kernels in every run. Prints its figures as JSON."""

import argparse
import contextlib
import json
import statistics
import time

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--graph", action="store_true", help="replay each step from a CUDA graph")
parser.add_argument("--torch-profiler", action="store_true")
parser.add_argument("--then", type=int, default=0, help="steps after the profiler has stopped")
parser.add_argument("--time", action="store_true", help="list no kernels")
parser.add_argument("--run-ahead", action="store_true", help="wait for the device only at the end")
options = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = "cuda" if on_gpu else "cpu"
is_fast = on_gpu and torch.cuda.get_device_name() != "Null device"
width, layers, shape = (1024, 6, (32, 512)) if is_fast else (64, 1, (2, 8))
synchronize = torch.cuda.synchronize if on_gpu else lambda: None
torch.manual_seed(0)
blocks = [
    torch.nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True) for _ in range(layers)
]
model = torch.nn.Sequential(*blocks).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.randn(*shape, width, device=device)


def step():
    optimizer.zero_grad()
    with torch.autocast(device, torch.bfloat16, cache_enabled=False):
        loss = model(batch).float().square().mean()
    loss.backward()
    optimizer.step()


# A graph must be warmed up on a stream other than the default one.
synchronize()
with torch.cuda.stream(torch.cuda.Stream()) if on_gpu and options.graph else contextlib.nullcontext():
    for _ in range(10):
        step()
synchronize()
run_step = step
if on_gpu and options.graph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    run_step = graph.replay

if options.torch_profiler:
    window = torch.profiler.profile()
else:
    window = torch.cuda.profiler.profile() if on_gpu else contextlib.nullcontext()
durations = []
with window:
    for _ in range(options.steps):
        start = time.perf_counter_ns()
        with torch.cuda.nvtx.range("step"):
            run_step()
            if not options.run_ahead:
                synchronize()
        durations.append(time.perf_counter_ns() - start)
for _ in range(options.then):
    run_step()
synchronize()

kernels = []
if options.torch_profiler and not options.time:
    for event in window.profiler.kineto_results.events():
        is_work = event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation()
        if is_work and not event.name().startswith(("Memcpy", "Memset")):
            kernels.append((event.name(), event.duration_ns()))
print(json.dumps({"step_ns": statistics.median(durations), "steps_ns": durations, "kernels": kernels}))
