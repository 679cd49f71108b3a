"""Trains once for each target of the hook's table, which the hook then does not find: renamed.py FOLDER

Run it with --no-hook. A release that renames a function still calls it, so the name is taken away only while
the hook is installed. It prints each job's target and process id.
"""

import atexit
import functools
import gc
import importlib
import inspect
import os
import sys
import traceback

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ampscope import _hook, _targets
from ampscope.core import compat

os.environ.update(DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo")
# What the dispatcher's kernels and DDP's relay rest on, beside the table.
INTERNALS = {
    "_op_dk": (torch.ops.aten.clone.default, "_op_dk"),
    "keyset": (torch._C, "_dispatch_keyset_full_after"),
    "relay": (dist.Reducer, "_update_process_group"),
}


def train():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")
    for batch in torch.utils.data.DataLoader(torch.ones(3, 2)):
        optimizer.zero_grad()
        scaler.scale(model(batch).sum()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        assert functional.all_reduce(batch, "sum", dist.group.WORLD).sum() == 2


def without_target(target):
    *path, name = target.path.split(".")
    owner = functools.reduce(getattr, path, sys.modules[target.module])
    held = inspect.getattr_static(owner, name)
    setattr(owner, name, None)
    _hook.install()
    setattr(owner, name, held)
    train()


def without_internal(owner, name):
    setattr(owner, name, None)
    _hook.install()
    train()


def run(label, job):
    if pid := os.fork():
        print(f"\njob {label} {pid} {os.waitpid(pid, 0)[1]}", flush=True)
        return
    try:
        atexit._clear()
        job()
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def is_installed(target):
    try:
        importlib.import_module(target.module)
    except ImportError:
        return False
    return compat.should_have(target)


def main():
    importlib.import_module("torch._dynamo")
    targets = list(filter(is_installed, _targets.all_targets()))
    gc.freeze()
    run("nothing", lambda: (_hook.install(), train()))
    for target in targets:
        run(target, functools.partial(without_target, target))
    for label, place in INTERNALS.items():
        run(label, functools.partial(without_internal, *place))


main()
