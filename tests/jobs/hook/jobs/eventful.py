"""Long loops in which, now and then and at any point of a step, something out of the ordinary happens."""

import contextlib
import gc
import io
import os
import random
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from loops import DEVICE, network, sgd, spread
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

STEPS = 110
SEED = int(os.environ.get("LOOP_SEED", 0))
EVENTS = (
    *("overflow", "evaluation", "save", "logged_sum", "own_phase", "no_scheduler", "extra_pass", "penalty"),
    *(
        "fails_in_forward",
        "save_in_forward",
        "save_in_backward",
        "thread_saves_in_backward",
        "save_in_update",
    ),
)


def save():
    torch.save({}, io.BytesIO())


def save_on_a_thread():
    thread = threading.Thread(target=save)
    thread.start()
    thread.join()


class Plan:
    """Which event falls in which step. Every rank has the same plan."""

    def __init__(self, seed, without=()):
        events = [event for event in EVENTS if event not in without]
        steps = random.Random(100 * SEED + seed).sample(range(24, STEPS, 3), len(events))
        self.events, self.step = dict(zip(steps, events)), 0

    def has(self, event):
        return self.events.get(self.step) == event

    def __iter__(self):
        for self.step in range(STEPS):
            yield self.step

    def steps_with(self, *events):
        return sorted(step for step, event in self.events.items() if event in events)


class Surprises(nn.Module):
    def __init__(self, plan):
        super().__init__()
        self.plan, self.failed_in = plan, None

    def forward(self, x):
        plan = self.plan
        if plan.has("fails_in_forward") and self.failed_in != plan.step:
            self.failed_in = plan.step
            raise ValueError
        if plan.has("save_in_forward"):
            save()
        if x.requires_grad and plan.has("save_in_backward"):
            x.register_hook(lambda _: save())
        if x.requires_grad and plan.has("thread_saves_in_backward"):
            x.register_hook(lambda _: save_on_a_thread())
        return x * (float("inf") if plan.has("overflow") else 1)


def forever(loader):
    while True:
        yield from loader


def train(plan, model, *, scales=True, micro=1, in_closure=False, clips=True, fused=False):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True) if fused else sgd(model)
    optimizer.register_step_pre_hook(lambda *_: save() if plan.has("save_in_update") else None)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64, growth_interval=16, enabled=scales)
    # The last batch of each epoch is short.
    batches = forever(DataLoader(TensorDataset(torch.randn(8 * 37 + 3, 16)), batch_size=8))

    def passes():
        count = micro + plan.has("extra_pass")
        for index in range(count):
            (batch,) = next(batches)
            is_ddp = isinstance(model, nn.parallel.DistributedDataParallel)
            with model.no_sync() if is_ddp and index < count - 1 else contextlib.nullcontext():
                try:
                    output = model(batch.to(DEVICE))
                except ValueError:
                    output = model(batch.to(DEVICE))
                loss = nn.MSELoss()(output, torch.zeros_like(output))
                scaled = scaler.scale(loss)
                # A closure's loss is that of its first pass.
                losses[-1] += 0 if in_closure and index else loss.item()
                samples[-1] += len(batch) * (1 + (plan.has("fails_in_forward") and index == 0))
                if plan.has("penalty"):
                    scaler.scale(loss * 3)
                scaled.backward()
        if clips:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.3)

    losses, samples = [], []
    for _ in plan:
        losses.append(0)
        samples.append(0)
        optimizer.zero_grad()
        if in_closure:
            optimizer.step(passes)
        else:
            passes()
            scaler.step(optimizer)
            scaler.update()
        if not plan.has("no_scheduler"):
            scheduler.step()
        between_steps(plan, model)
    return {
        "model": model,
        "losses": losses,
        "samples": samples,
        "skipped": plan.steps_with("overflow") if scales else [],
        "unscheduled": plan.steps_with("no_scheduler"),
        "evaluated": plan.steps_with("evaluation"),
    }


def between_steps(plan, model):
    if plan.has("evaluation"):
        model.eval()
        with torch.no_grad():
            for _ in range(3):
                model(torch.ones(2, 16, device=DEVICE))
        model.train()
    if plan.has("save"):
        save()
    if plan.has("logged_sum") and dist.is_initialized():
        dist.all_reduce(torch.ones(3, device=DEVICE))
    if plan.has("own_phase") and (ampscope := sys.modules.get("ampscope")):
        with ampscope.phase("checkpoint"):
            pass


def eventful_ddp():
    plan = Plan(1)
    return train(plan, spread(network(nn.BatchNorm1d(32), Surprises(plan)), bucket_cap_mb=0.001))


def eventful_accumulation():
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    plan = Plan(2)
    model = spread(network(Surprises(plan)))
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return train(plan, model, micro=3, clips=False, fused=True)


def eventful_closure():
    plan = Plan(3, without=["overflow"])
    return train(plan, network(Surprises(plan)), scales=False, in_closure=True)


class Recomputed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.inner, self.reentrant = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)), reentrant

    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=self.reentrant) if x.requires_grad else self.inner(x)


def eventful_recomputation():
    plan = Plan(4)
    return train(plan, network(Surprises(plan), Recomputed(reentrant=True), Recomputed(reentrant=False)))


def eventful_compiled():
    plan = Plan(5)
    inner = torch.compile(nn.Linear(32, 32), backend="eager", dynamic=True)
    return train(plan, network(Surprises(plan), inner))


def eventful_fsdp():
    from torch.distributed.device_mesh import init_device_mesh

    try:
        from torch.distributed.fsdp import fully_shard
    except ImportError:
        from torch.distributed._composable.fsdp import fully_shard

    plan = Plan(6, without=["overflow", "fails_in_forward"])
    model, mesh = network(Surprises(plan)), init_device_mesh(DEVICE, (dist.get_world_size(),))
    for unit in (model[0], model[3], model):
        fully_shard(unit, mesh=mesh)
    return train(plan, model, scales=False)


def eventful_tensor_parallel():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    plan = Plan(7, without=["overflow"])
    layers = nn.Linear(16, 16), Surprises(plan), nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)
    mesh = init_device_mesh(DEVICE, (dist.get_world_size(),))
    model = nn.Sequential(*layers).to(DEVICE)
    parallelize_module(model, mesh, {"2": ColwiseParallel(), "4": RowwiseParallel()})
    model[0].requires_grad_(False)
    return train(plan, model, scales=False, clips=False)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)

    def forward(self, batch=None, input_ids=None, inputs_embeds=None, attention_mask=None):
        if batch is not None:
            input_ids = torch.as_tensor(next(iter(batch.values())) if isinstance(batch, dict) else batch)
        return self.embedding.weight.sum() * inputs_embeds if input_ids is None else self.embedding(input_ids)


def call_reader(model, step):
    ids = torch.ones(2, 3 + step % 5, dtype=torch.long)
    if step < 48:
        return model({"code" if step == 30 else "text": ids})
    if step == 72:
        return model(input_ids=None, inputs_embeds=ids.float(), attention_mask=None)
    if step < 86:
        return model(input_ids=ids, inputs_embeds=None, attention_mask=ids.tril() if step == 68 else None)
    return model(ids.numpy() if step == 107 else ids)


def eventful_inputs():
    """In steps 30, 68, 72 and 107, the batch comes in another way than in the step before."""
    plan, model = Plan(8, without=EVENTS), Reader()
    optimizer = sgd(model)
    for step in plan:
        optimizer.zero_grad()
        call_reader(model, step).mean().backward()
        optimizer.step()
    return {"model": model}


def timed_out():
    """A handler raises at any point of a step, and counts how often."""
    model, raised, caught, times = network(), [], 0, random.Random(0)
    optimizer = sgd(model)

    def handler(*_):
        raised.append(True)
        raise TimeoutError

    def step():
        optimizer.zero_grad()
        model(torch.ones(1, 16)).sum().mul(0).backward()
        optimizer.step()

    signal.signal(signal.SIGALRM, handler)
    # Python itself drops an error that is raised while the collector finalises something.
    gc.disable()
    sys.unraisablehook = lambda _: raised.pop()
    for _ in range(100):
        for _ in range(10):
            step()
        try:
            signal.setitimer(signal.ITIMER_REAL, times.uniform(1e-5, 5e-4))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                step()
            time.sleep(0.01)
        except TimeoutError:
            caught += 1
        torch.set_grad_enabled(True)
    return {"model": model, "raised": len(raised), "caught": caught}


def optimizer_for_each_weight():
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(30)))
    optimizers, plan = [torch.optim.SGD([weight], lr=0) for weight in model.parameters()], Plan(9)
    for step in plan:
        model(torch.ones(1, 2)).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
        if step == 25:
            break
    return {"model": model}
