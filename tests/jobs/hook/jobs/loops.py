"""Ordinary ways to train. Each returns its model, and what it counted itself."""

import contextlib
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, TensorDataset

STEPS = 12
DEVICE = os.environ.get("LOOP_DEVICE", "cpu")


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def network(*extra):
    layers = nn.Linear(16, 32), *extra, nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4)
    return nn.Sequential(*layers).to(DEVICE)


def spread(model, **options):
    return DDP(model, **options) if dist.is_initialized() else model


def loss_of(model, dtype=torch.float16, batch=None):
    with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32):
        return (
            model(torch.randn(8, 16, device=DEVICE) if batch is None else batch.to(DEVICE))
            .float()
            .square()
            .mean()
        )


def sgd(model, **options):
    return torch.optim.SGD(model.parameters(), **{"lr": 0.01, **options})


def scaled(model, optimizer=None, *, scaler=None, steps=STEPS, micro=1, loss=None, after=None, keep=False):
    """The loop of PyTorch's own examples. The default scale is too high at first."""
    optimizer = optimizer or sgd(model)
    scaler = scaler or torch.amp.GradScaler(DEVICE, init_scale=2.0**22)
    skipped = []
    for step in range(steps):
        optimizer.zero_grad(set_to_none=not keep)
        for index in range(micro):
            with model.no_sync() if index < micro - 1 else contextlib.nullcontext():
                scaler.scale(loss(step) if loss else loss_of(model)).backward()
        before = scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        if scaler.get_scale() < before:
            skipped.append(step)
        if after:
            after()
    return {"model": model, "skipped": skipped, "scale": scaler.get_scale()}


def unscaled(model, optimizer=None, dtype=torch.bfloat16, steps=STEPS, loss=None):
    optimizer = optimizer or sgd(model)
    for step in range(steps):
        optimizer.zero_grad()
        (loss(step) if loss else loss_of(model, dtype)).backward()
        optimizer.step()
    return {"model": model, "skipped": []}


def plain():
    return scaled(spread(network(nn.BatchNorm1d(32)), bucket_cap_mb=0.001))


def fused():
    model = spread(network())
    return scaled(model, torch.optim.AdamW(model.parameters(), fused=True))


def accumulation():
    return scaled(spread(network(), gradient_as_bucket_view=True), micro=3, keep=True)


def unused_parameters():
    model = network()
    model.spare = nn.Identity()
    model.spare.weight = nn.Parameter(torch.ones(3, device=DEVICE))
    return scaled(spread(model, find_unused_parameters=True))


def static_graph():
    return scaled(spread(network(), static_graph=True))


def comm_hook():
    model = spread(network())
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return scaled(model)


def builtin_comm_hook():
    model = spread(network())
    model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
    return scaled(model)


def bf16():
    return unscaled(spread(network()))


def closure():
    model = spread(network())
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=3)
    batch = torch.ones(8, 16)

    def evaluate():
        optimizer.zero_grad()
        loss = loss_of(model, torch.float32, batch)
        loss.backward()
        return loss

    losses = [optimizer.step(evaluate).item() for _ in range(STEPS)]
    return {"model": model, "skipped": [], "losses": losses}


def counting_backend(graphs):
    def backend(graph, inputs):
        graphs.append([str(node.op) for node in graph.graph.nodes])
        return graph.forward

    return backend


class Break(nn.Module):
    def forward(self, x):
        torch._dynamo.graph_break()
        return x


def compiled():
    graphs = []
    inner = nn.ModuleList([network(), Break()])

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner[1](self.inner[0](x)).tanh()

    return {**scaled(spread(torch.compile(Model(), backend=counting_backend(graphs)))), "graphs": graphs}


def compiled_function():
    graphs, model = [], network()
    optimizer = sgd(model)
    backend = counting_backend(graphs)
    loss = torch.compile(lambda batch: model(batch).square().mean(), backend=backend, fullgraph=True)
    update = torch.compile(lambda: optimizer.step(), backend=backend)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(torch.randn(8, 16, device=DEVICE)).backward()
        update()
    return {"model": model, "skipped": [], "graphs": graphs}


def two_networks(scalers):
    """The second network's gradients overflow at steps 4 and 9."""
    models = nn.ModuleList([network(), network()])
    optimizers = [sgd(models[0]), torch.optim.Adam(models[1].parameters())]
    for step in range(STEPS):
        for index, scaler in enumerate(scalers):
            optimizers[index].zero_grad()
            scaler.scale(loss_of(models[index]) * (1e9 if index and step in (4, 9) else 1)).backward()
            scaler.step(optimizers[index])
        for scaler in dict.fromkeys(scalers):
            scaler.update()
    return {"model": models, "skipped": [4, 9]}


def two_optimizers():
    return two_networks([torch.amp.GradScaler(DEVICE, init_scale=64)] * 2)


def two_scalers():
    return two_networks([torch.amp.GradScaler(DEVICE, init_scale=64) for _ in range(2)])


class SlowRows(TensorDataset):
    def __getitem__(self, index):
        time.sleep(0.001)
        return (nn.Identity()(super().__getitem__(index)[0]),)


def workers():
    model = spread(network())
    batches = iter(DataLoader(SlowRows(torch.randn(8 * STEPS, 16)), batch_size=8, num_workers=2))
    return scaled(model, loss=lambda step: loss_of(model, batch=next(batches)[0]))


def own_scaler():
    model, scale, skipped = network(), 2.0**22, []
    optimizer = sgd(model)
    for step in range(STEPS):
        optimizer.zero_grad()
        (loss_of(model) * scale).backward()
        if all(weight.grad.div_(scale).isfinite().all() for weight in model.parameters()):
            optimizer.step()
        else:
            scale /= 2
            skipped.append(step)
    return {"model": model, "skipped": skipped}


def own_steps():
    import ampscope

    ampscope.config(curriculum="easy first")
    model = network()
    optimizer = sgd(model)
    for _ in range(4):
        with ampscope.step() as step:
            with ampscope.phase("data"):
                time.sleep(0.001)
            for _ in range(2):
                loss_of(model).backward()
                optimizer.step()
            step.update("skipped" if step.number == 2 else "applied", scale=torch.tensor(8.0), loss=0.5)
    return {"model": model}


def fsdp():
    from torch.distributed.device_mesh import init_device_mesh

    try:
        from torch.distributed.fsdp import fully_shard
    except ImportError:
        from torch.distributed._composable.fsdp import fully_shard

    model = network()
    fully_shard(model, mesh=init_device_mesh(DEVICE, (dist.get_world_size(),)))
    return scaled(model)


def flat_fsdp():
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    model = FullyShardedDataParallel(network(), device_id=torch.device("cpu") if DEVICE == "cpu" else rank())
    facts = scaled(model, scaler=ShardedGradScaler(DEVICE, init_scale=2.0**22))
    return {**facts, "model": nn.ParameterList(weight.detach() for weight in model.parameters())}


def direct_collectives():
    part, ranks = torch.ones(100), dist.get_world_size()
    dist.all_reduce(part)
    dist.all_reduce(part.half(), async_op=True).wait()
    dist.broadcast(part, 0)
    dist.all_gather([torch.empty(100) for _ in range(ranks)], part)
    dist.all_to_all_single(torch.empty(30 * ranks), torch.ones(30 * ranks))
    pair = dist.new_group([0, 1])
    if rank() < 2:
        dist.all_reduce(torch.ones(7), group=pair)
        dist.send(torch.ones(5), 1) if rank() == 0 else dist.recv(torch.empty(5), 0)
    return {"model": nn.Identity()}


def late_rank():
    model = spread(network())

    def loss(step):
        time.sleep(0.05 * rank())
        return loss_of(model, torch.float32)

    return unscaled(model, loss=loss)


def broken_hook():
    """A scaler that keeps its state elsewhere, as that of a later PyTorch might."""

    class Renamed(torch.amp.GradScaler):
        def step(self, optimizer):
            super().step(optimizer)
            self._per_optimizer_states = None

        def update(self):
            super().update(8.0)

    return scaled(network(), scaler=Renamed(DEVICE, init_scale=8.0))
