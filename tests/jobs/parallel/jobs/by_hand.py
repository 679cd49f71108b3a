"""Jobs that call the collectives themselves."""

import sys
import time
import types

import native
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from loops import DEVICE
from shapes import WIDTH
from torch import nn
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from workload import Network, Shards, train, train_plainly


def ones(count):
    return torch.ones(count, device=DEVICE)


def every_collective(clock):
    """The sizes of the whole arrays tell the calls apart: see test_collectives.py."""
    world, results = dist.group.WORLD, []
    peer = 1 - dist.get_rank()

    def passes(_batch):
        results[:] = [
            functional.all_reduce(ones(10), "sum", world),
            functional.all_gather_tensor(ones(10), 0, world),
            functional.reduce_scatter_tensor(ones(30), "sum", 0, world),
            functional.all_to_all_single(ones(40), None, None, world),
            functional.broadcast(ones(50), 0, world),
            *functional.all_reduce_coalesced([ones(20), ones(40)], "sum", world),
            *functional.all_gather_into_tensor_coalesced([ones(15), ones(20)], world),
            *functional.reduce_scatter_tensor_coalesced([ones(30), ones(50)], "sum", [0, 0], world),
        ]
        results[:] = [result + 0 for result in results]
        with dist._coalescing_manager(world):
            dist.all_reduce(ones(40))
            dist.all_reduce(ones(50))
        dist.reduce_scatter(ones(50), [ones(50), ones(50)])
        batch = [
            dist.P2POp(call, ones(size), peer) for size in (110, 120) for call in (dist.isend, dist.irecv)
        ]
        for work in dist.batch_isend_irecv(batch):
            work.wait()

    train(clock, 0, passes, update=lambda: None)
    return {"model": Shards(results)}


def beside_gloo(clock):
    """NCCL's collectives, in a job that has also used a functional one on Gloo."""
    functional.all_reduce(torch.ones(1), "sum", dist.new_group(backend="gloo")).wait()
    return every_collective(clock)


def never_awaited(clock):
    """As when only one rank logs a sum."""
    kept = functional.all_reduce(ones(10), "sum", dist.group.WORLD)
    dist.barrier()
    time.sleep(0.2)
    return {"model": Shards([]), "elements": kept.numel()}


class GatheredLinear(nn.Module):
    def __init__(self, mesh):
        super().__init__()
        torch.manual_seed(0)
        self.weight = nn.Parameter(distribute_tensor(torch.randn(WIDTH, WIDTH) / WIDTH, mesh, [Shard(0)]))

    def forward(self, x):
        return x @ self.weight.redistribute(placements=[Replicate()]).to_local(grad_placements=[Partial()])


def sharded_by_dtensor(clock):
    return train_plainly(GatheredLinear(native.mesh_of("dp")), clock, dist.get_rank())


def under_megatron(clock):
    sys.modules["megatron"] = types.ModuleType("megatron")
    return train_plainly(Network(clock), clock, replica=0)
