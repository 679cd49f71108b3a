"""Loops that the hook cannot follow, each in a process of its own: blind_spots.py FOLDER

It prints each loop's name and process id.
"""

import atexit
import os
import sys
import traceback

import torch
import torch.distributed as dist


def descend(loss, weights, update=True, steps=12):
    optimizer = torch.optim.SGD(weights, lr=0.1)
    for _ in range(steps):
        loss().backward()
        if update:
            optimizer.step()


def join_group(rank, ranks):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/{ranks}.store", rank=rank, world_size=ranks)


def forward_not_seen():
    weight = torch.ones(4, requires_grad=True)
    descend(lambda: weight.square().sum(), [weight])


def optimizer_never_ran():
    model = torch.nn.Linear(4, 4)
    descend(lambda: model(torch.ones(4)).sum(), model.parameters(), update=False)


def scaler_unknown():
    model = torch.nn.Linear(4, 4).half()
    descend(lambda: model(torch.ones(4).half()).sum(), model.parameters())


def collectives_not_awaited():
    if (peer := os.fork()) == 0:
        join_group(1, 2)
        dist.barrier()
        os._exit(0)
    join_group(0, 2)
    receives = [dist.irecv(torch.ones(1), 1) for _ in range(10_001)]
    dist.barrier()
    os.waitpid(peer, 0)
    return receives


def collectives_not_seen():
    """A later PyTorch has a functional collective that the hook does not know."""
    library = torch.library.Library("_c10d_functional", "FRAGMENT")
    library.define("shuffle(Tensor input, str group_name) -> Tensor")
    library.impl("shuffle", lambda tensor, _: tensor + 1, "CompositeExplicitAutograd")
    __import__("torch.distributed._functional_collectives")
    join_group(0, 1)
    dist.barrier()
    assert torch.ops._c10d_functional.shuffle(torch.ones(1), "0").item() == 2


def run(loop):
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0, loop.__name__
        print(loop.__name__, pid, flush=True)
        return
    try:
        kept = loop()  # noqa: F841
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    run(collectives_not_seen)
    __import__("torch._dynamo")  # An optimizer would, in each process.
    for each in (forward_not_seen, optimizer_never_ran, scaler_unknown, collectives_not_awaited):
        run(each)
