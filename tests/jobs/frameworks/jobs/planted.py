"""planted.py FAULT RANK STEP (SCRIPT | -m MODULE) ARGUMENTS...: runs a job with a fault around it."""

import os
import runpy
import sys
import time

from torch.optim.optimizer import register_optimizer_step_post_hook

fault, rank, step, *command = sys.argv[1:]
updates = 0
storage_is_slow = fault == "checkpoint"


def after_update(optimizer, *_):
    global updates
    # torchtitan's container of optimizers is one too.
    if not type(optimizer).__module__.startswith("torch."):
        return
    updates += 1
    if fault == "late" and os.environ["RANK"] == rank:
        time.sleep(1)
    if fault == "nan" and updates == int(step):
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.detach().mul_(float("nan"))


def on_event(event, arguments):
    global storage_is_slow
    if event == "open" and storage_is_slow and updates == int(step) + 1:
        path, _, flags = arguments
        if "checkpoint" in str(path) and flags & (os.O_WRONLY | os.O_RDWR):
            storage_is_slow = False
            time.sleep(8)


register_optimizer_step_post_hook(after_update)
sys.addaudithook(on_event)
if command[0] == "-m":
    sys.argv = command[1:]
    runpy.run_module(command[1], run_name="__main__", alter_sys=True)
else:
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
