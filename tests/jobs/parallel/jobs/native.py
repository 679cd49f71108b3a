"""Layouts made of PyTorch's own parts."""

import torch
import torch.distributed as dist
from loops import DEVICE
from shapes import BATCH, BLOCKS, CHUNKS, OUTPUTS
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from workload import Block, Network, Shards, loss_of, train, train_plainly, updater


def mesh_of(*names):
    """Of two dimensions, the first has two ranks."""
    ranks = dist.get_world_size()
    return init_device_mesh(DEVICE, (ranks,) if len(names) == 1 else (2, ranks // 2), mesh_dim_names=names)


def device():
    return torch.device(DEVICE, torch.cuda.current_device()) if DEVICE == "cuda" else torch.device("cpu")


def shard(model, mesh, options):
    settings = {"mesh": mesh}
    if options.dtype != "fp32":
        settings["mp_policy"] = fsdp.MixedPrecisionPolicy(options.torch_dtype, reduce_dtype=torch.float32)
    if options.variant == "no_reshard":
        settings["reshard_after_forward"] = False
    for block in model.blocks:
        fsdp.fully_shard(block, **settings)
    return fsdp.fully_shard(model, **settings)


def split(model, mesh):
    for block in model.blocks:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return model


def fsdp2(clock):
    return train_plainly(shard(Network(clock), mesh_of("dp"), clock.options), clock, dist.get_rank())


def hsdp(clock):
    mesh = mesh_of("replicate", "shard")
    return train_plainly(shard(Network(clock), mesh, clock.options), clock, dist.get_rank())


def fsdp1(clock):
    precision = fsdp.MixedPrecision(clock.options.torch_dtype, reduce_dtype=torch.float32)
    model = fsdp.FullyShardedDataParallel(
        Network(clock),
        auto_wrap_policy=ModuleWrapPolicy({Block}),
        device_id=device(),
        mixed_precision=None if clock.options.dtype == "fp32" else precision,
    )
    return train_plainly(model, clock, dist.get_rank())


def tensor(clock):
    model = split(Network(clock), mesh_of("tp"))
    if clock.options.variant != "compiled":
        return train_plainly(model, clock, replica=0)
    facts = train_plainly(torch.compile(model, backend="aot_eager", fullgraph=True), clock, replica=0)
    return {**facts, "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"]}


def fsdp_tensor(clock):
    mesh = mesh_of("dp", "tp")
    model = shard(split(Network(clock), mesh["tp"]), mesh["dp"], clock.options)
    return train_plainly(model, clock, mesh["dp"].get_local_rank())


def pipeline(clock, schedule_class, stages_a_rank=1):
    model, rank, ranks = Network(clock), dist.get_rank(), dist.get_world_size()
    count = ranks * stages_a_rank
    stages = []
    for index in range(rank, count, ranks):
        layers = list(model.blocks)[index * BLOCKS // count : (index + 1) * BLOCKS // count]
        layers = [model.stem] * (index == 0) + layers + [model.head] * (index == count - 1)
        stages.append(pipelining.PipelineStage(nn.Sequential(*layers), index, count, device()))
    schedule = schedule_class(stages if stages_a_rank > 1 else stages[0], CHUNKS, loss_fn=loss_of)
    target = torch.zeros(BATCH, OUTPUTS, device=DEVICE)

    def passes(batch):
        losses = []
        inputs = [batch] if rank == 0 else []
        schedule.step(*inputs, **({"target": target, "losses": losses} if rank == ranks - 1 else {}))
        return torch.stack(losses).mean() if losses else None

    own = nn.ModuleList(stage.submod for stage in stages)
    return {"losses": train(clock, 0, passes, updater(own, clock)), "model": Shards(own.parameters())}


def gpipe(clock):
    return pipeline(clock, pipelining.ScheduleGPipe)


def one_f_one_b(clock):
    return pipeline(clock, pipelining.Schedule1F1B)


def interleaved(clock):
    return pipeline(clock, pipelining.ScheduleInterleaved1F1B, stages_a_rank=2)


def zero_bubble(clock):
    return pipeline(clock, pipelining.ScheduleInterleavedZeroBubble, stages_a_rank=2)
