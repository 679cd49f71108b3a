"""What hook_job.py runs. Each case returns its model, and its step as a function of a size."""

import itertools
import os
import sys
import time

import numpy
import torch
import torch.distributed as dist
from torch import nn

DEVICE = "cuda" if "NULL_DEVICE_ARITHMETIC" in os.environ else "cpu"
WIDTH = 32
CALLS = 100


def blocks():
    return [nn.TransformerEncoderLayer(64, 4, 256, dropout=0, batch_first=True) for _ in range(4)]


def sharded(model, units):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    options = {"mesh": init_device_mesh(DEVICE, (2,)), "mp_policy": MixedPrecisionPolicy(torch.bfloat16)}
    for unit in (*units, model):
        fully_shard(unit, **options)
    return model


def scaled_step(model, batch_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    scaler = torch.amp.GradScaler(DEVICE)

    def step(size):
        optimizer.zero_grad()
        scaler.scale(model(batch_of(size)).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()

    return model, step


def clipped_step(model, batch_of):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step(size):
        optimizer.zero_grad()
        model(batch_of(size)).float().square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return model, step


def small_ddp():
    """A transformer in fp32 with a GradScaler."""
    batch = torch.randn(1, 16, 64)
    return scaled_step(nn.parallel.DistributedDataParallel(nn.Sequential(*blocks())), lambda _: batch)


def small_fsdp():
    """The same with a unit for each block, in bf16 with clipping."""
    model, batch = nn.Sequential(*blocks()), torch.randn(1, 16, 64)
    return clipped_step(sharded(model, model), lambda _: batch)


class Work(torch.autograd.Function):
    """Stands for a large layer, and empties the caches as one does. Its time is fixed, and adds no noise."""

    seconds = 0
    rows = itertools.cycle(numpy.zeros((1024, 16384), numpy.float32))

    @staticmethod
    def forward(context, tensor):
        deadline = time.perf_counter() + Work.seconds
        while time.perf_counter() < deadline:
            numpy.negative(row := next(Work.rows), out=row)
        return tensor.view_as(tensor)

    backward = forward


class Layer(nn.Linear):
    def forward(self, x):
        return x + Work.apply(super().forward(x))


def layers(count):
    return nn.Sequential(*(Layer(WIDTH, WIDTH, bias=False) for _ in range(count))).to(DEVICE)


def batch_with_work(microseconds, rows=2):
    """The size of the long cases is how long each layer works in each pass."""
    Work.seconds = microseconds / 1e6
    return torch.full((rows, WIDTH), 1e-6, device=DEVICE)


def long_ddp():
    """A bucket for each layer."""
    return scaled_step(
        nn.parallel.DistributedDataParallel(layers(CALLS), bucket_cap_mb=1e-4), batch_with_work
    )


def long_fsdp():
    """Each unit is gathered twice and reduced once."""
    model = layers(CALLS // 3 + 1)
    return clipped_step(sharded(model, model), batch_with_work)


def long_deepspeed():
    """ZeRO 3, which likewise gathers each layer for each pass."""
    os.environ["DS_ACCELERATOR"] = DEVICE
    import deepspeed

    # It would compile an extension, which only inference uses.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    # No other rank answers this check.
    sys.modules["deepspeed.runtime.zero.partitioned_param_coordinator"].assert_ints_same_as_other_ranks = list
    kept = ("param_persistence_threshold", "max_reuse_distance", "prefetch_bucket_size")
    zero = {"stage": 3, "reduce_bucket_size": WIDTH * WIDTH, **{f"stage3_{key}": 0 for key in kept}}
    config = {"train_micro_batch_size_per_gpu": 2, "zero_optimization": zero}
    model = layers(CALLS // 3)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

    def step(size):
        engine.backward(engine(batch_with_work(size)).square().mean())
        engine.step()

    return nn.ParameterList(weight.ds_tensor for weight in model.parameters()), step


def long_pipeline():
    """The last stage of 1F1B, with a send and a receive for each micro-batch."""
    from torch.distributed import pipelining

    model, chunk = layers(1), batch_with_work(0).requires_grad_()
    stage = pipelining.PipelineStage(model, 1, 2, chunk.device, input_args=chunk, output_args=chunk)
    schedule = pipelining.Schedule1F1B(stage, CALLS // 2, loss_fn=nn.functional.mse_loss)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(size):
        batch = batch_with_work(size, CALLS)
        optimizer.zero_grad()
        schedule.step(target=batch)
        optimizer.step()

    return model, step


def repeated(call):
    tensor = torch.ones(WIDTH, device=DEVICE)
    return nn.Identity(), lambda _: [call(tensor) for _ in range(CALLS)]


def plain_calls():
    return repeated(dist.all_reduce)


def asynchronous_calls():
    return repeated(lambda tensor: dist.all_reduce(tensor, async_op=True).wait())


def functional_calls():
    from torch.distributed import _functional_collectives as functional

    return repeated(lambda tensor: functional.all_reduce(tensor, "sum", dist.group.WORLD).wait())


def bucket_calls():
    """All of the step counts for its buckets."""
    return long_ddp()
