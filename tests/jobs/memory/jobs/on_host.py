"""A job on a CPU whose memory grows: on_host.py WHERE [CGROUP]

With CGROUP, a folder that stands for the kernel's, it then acts the part of the out-of-memory killer.
"""

import os
import signal
import sys
from pathlib import Path

import torch

MIB = 1 << 20
STEPS = 45
where, *group = sys.argv[1:]
kept = []


class Data(torch.utils.data.Dataset):
    def __init__(self):
        self.index = [bytearray(b"x" * 3 * MIB) for _ in range(STEPS if where == "copies" else 0)]

    def __len__(self):
        return STEPS + 8

    def __getitem__(self, item):
        if where == "workers":
            kept.append(b"x" * 3 * MIB)
        # Writing to a page copies it, as counting a reference to an object on it does.
        for pages in self.index[item : item + 1]:
            pages[::4096] = bytes(3 * MIB // 4096)
        return torch.ones(4)


torch.set_num_threads(1)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step, batch in enumerate(torch.utils.data.DataLoader(Data(), num_workers=1)):
    model(batch).sum().backward()
    optimizer.step()
    if step == STEPS and group:
        Path(group[0], "memory.events").write_text(f"oom 9\noom_kill {8 if where == 'workers' else 7}\n")
        os.kill(os.getpid(), signal.SIGKILL)
