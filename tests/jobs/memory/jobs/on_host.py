"""A job on a CPU whose worker grows, and which then dies as by the kernel's killer: on_host.py HOW CGROUP

CGROUP is a folder that stands for the kernel's. With `workers` the worker allocates, and the kill is counted.
With `copies` it copies the pages that it shares with the rank, and the kill is not counted.
"""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import torch

MIB = 1 << 20
STEPS = 45
how, group = sys.argv[1:]
kept = []


class Data(torch.utils.data.Dataset):
    def __init__(self):
        self.index = [bytearray(b"x" * 3 * MIB) for _ in range(STEPS if how == "copies" else 0)]

    def __len__(self):
        return STEPS + 8

    def __getitem__(self, item):
        if how == "workers":
            kept.append(b"x" * 3 * MIB)
        # Writing to a page copies it, as counting a reference to an object on it does.
        for pages in self.index[item : item + 1]:
            pages[::4096] = bytes(3 * MIB // 4096)
        return torch.ones(4)


torch.set_num_threads(1)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step, batch in enumerate(torch.utils.data.DataLoader(Data(), num_workers=1)):
    # The worker gets ahead, and the hook's thread has time to read what it shares.
    time.sleep(0.03)
    model(batch).sum().backward()
    optimizer.step()
    if step == STEPS:
        Path(group, "memory.events").write_text(f"oom 9\noom_kill {8 if how == 'workers' else 7}\n")
        # An orphaned worker would linger for five seconds.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for worker in multiprocessing.active_children():
            worker.kill()
        os.kill(os.getpid(), signal.SIGKILL)
