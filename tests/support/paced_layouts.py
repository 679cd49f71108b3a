"""Real PyTorch jobs on Gloo whose compute is sleep, so that a busy machine hardly changes their pace.

    paced_layouts.py JOBS.json

The file lists jobs, each with Job's fields. `ends` has a network namespace and an interface for each rank.
Importing torch takes seconds, so each rank of each job is a fork of this process. It prints each job's pids.
"""

import atexit
import ctypes
import dataclasses
import gc
import json
import os
import sys
import time
import traceback
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

CLONE_NEWNET = 0x40000000


@dataclasses.dataclass
class Job:
    layout: str
    ends: list
    steps: int = 18
    blocks: int = 4
    width: int = 128
    hidden: int = 512
    batch: int = 24
    block_ms: float = 15  # Of a whole batch's forward pass. Backward takes twice as long.
    first_rank_ms: float = 0  # These two are modules of their own, in the first block's forward pass.
    last_rank_ms: float = 0
    late_ms: float = 0  # Of the last rank, in its first block's forward pass.
    bucket_kib: int = 25 << 10
    comm_dtype: str = "fp32"
    accumulate: int = 1
    reshard: bool = True
    chunks: int = 4


class Sleep(torch.autograd.Function):
    @staticmethod
    def forward(context, x, forward_ms, backward_ms):
        context.backward_ms = backward_ms
        time.sleep(forward_ms / 1000)
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        time.sleep(context.backward_ms / 1000)
        return gradient, None, None


class Pace(nn.Module):
    """Takes a time in proportion to its share of the batch."""

    def __init__(self, job, forward_ms, backward_ms):
        super().__init__()
        self.batch, self.times = job.batch, (forward_ms, backward_ms)

    def forward(self, x):
        return Sleep.apply(x, *(ms * len(x) / self.batch for ms in self.times)) if any(self.times) else x


class Block(nn.Module):
    def __init__(self, job, index):
        super().__init__()
        is_last = index == 0 and dist.get_rank() == dist.get_world_size() - 1
        self.up = nn.Linear(job.width, job.hidden, bias=False)
        self.work = Pace(job, job.block_ms + job.late_ms * is_last, 2 * job.block_ms)
        self.first_rank = Pace(job, job.first_rank_ms * (index == 0 and dist.get_rank() == 0), 0)
        self.last_rank = Pace(job, job.last_rank_ms * is_last, 0)
        self.down = nn.Linear(job.hidden, job.width, bias=False)

    def forward(self, x):
        return x + self.down(self.last_rank(self.first_rank(self.work(self.up(x).relu()))))


class Network(nn.Module):
    def __init__(self, job, indices):
        super().__init__()
        self.blocks = nn.ModuleDict({str(index): Block(job, index) for index in indices})

    def forward(self, x):
        for block in self.blocks.values():
            x = block(x)
        return x


def loss_of(output, _target=None):
    return output.float().square().mean()


def ddp(job):
    model = nn.parallel.DistributedDataParallel(
        Network(job, range(job.blocks)), bucket_cap_mb=job.bucket_kib / 1024
    )
    if job.comm_dtype == "fp16":
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)

    def passes(batch):
        for _ in range(job.accumulate - 1):
            with model.no_sync():
                loss_of(model(batch)).backward()
        loss_of(model(batch)).backward()

    return model, passes


def sharded(job):
    model, mesh = Network(job, range(job.blocks)), init_device_mesh("cpu", (dist.get_world_size(),))
    policy = fsdp.MixedPrecisionPolicy(reduce_dtype=torch.bfloat16 if job.comm_dtype == "bf16" else None)
    for unit in [*model.blocks.values(), model]:
        fsdp.fully_shard(unit, mesh=mesh, reshard_after_forward=job.reshard, mp_policy=policy)
    return model, lambda batch: loss_of(model(batch)).backward()


def tensor(job):
    model = Network(job, range(job.blocks))
    mesh = init_device_mesh("cpu", (dist.get_world_size(),), mesh_dim_names=("tp",))
    for block in model.blocks.values():
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return model, lambda batch: loss_of(model(batch)).backward()


def pipeline(job, schedule_class):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    model = Network(job, range(rank * job.blocks // ranks, (rank + 1) * job.blocks // ranks))
    stage = pipelining.PipelineStage(model, rank, ranks, torch.device("cpu"))
    schedule = schedule_class(stage, job.chunks, loss_fn=loss_of)
    target = {"target": torch.zeros(job.batch)} if rank == ranks - 1 else {}
    return model, lambda batch: schedule.step(*[batch] * (rank == 0), **target)


LAYOUTS = {
    "ddp": ddp,
    "fsdp": sharded,
    "tensor": tensor,
    "gpipe": lambda job: pipeline(job, pipelining.ScheduleGPipe),
    "1f1b": lambda job: pipeline(job, pipelining.Schedule1F1B),
}


def run_rank(job, rank, store):
    namespace, interface = job.ends[rank]
    if namespace:
        with open(f"/run/netns/{namespace}") as handle:
            assert ctypes.CDLL(None).setns(handle.fileno(), CLONE_NEWNET) == 0
    ranks = len(job.ends)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME=interface)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=ranks)
    torch.manual_seed(0)
    model, passes = LAYOUTS[job.layout](job)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, foreach=False)
    batch = torch.randn(job.batch, job.width)
    for _ in range(job.steps):
        passes(batch)
        optimizer.step()
        optimizer.zero_grad()
    dist.barrier()


def start_rank(*arguments):
    if pid := os.fork():
        return pid
    try:
        run_rank(*arguments)
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    gc.freeze()
    path = Path(sys.argv[1])
    for index, fields in enumerate(json.loads(path.read_text())):
        job = Job(**fields)
        pids = [start_rank(job, rank, f"{path}.{index}.store") for rank in range(len(job.ends))]
        if any([os.waitpid(pid, 0)[1] for pid in pids]):
            sys.exit(f"failed: {fields}")
        print(json.dumps(pids), flush=True)
