"""Loops with a fault in a known place."""

import math
import random

import torch
import torch.distributed as dist
from loops import counting_backend, loss_of, network, rank, scaled, sgd, spread, unscaled
from torch import nn
from torch.utils.checkpoint import checkpoint


class Spoil(torch.autograd.Function):
    @staticmethod
    def forward(context, x, value):
        context.value = value
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        gradient = gradient.clone()
        gradient[0, 0] = context.value
        return gradient, None


class Layer(nn.Linear):
    fault = None

    def forward(self, x):
        y = super().forward(x)
        if self.fault and self.fault["pass"] == "backward":
            return Spoil.apply(y, float(self.fault["value"]))
        if self.fault:
            y = y.clone()
            y[0, 0] += float(self.fault["value"])
        return y


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.gate, self.down = Layer(16, 32), nn.Softmax(-1), Layer(32, 16)

    def forward(self, x):
        # Masked scores hold -inf in every step, and do no harm.
        scores = self.up(x).masked_fill(torch.arange(32) > 24, -math.inf)
        return x + self.down(self.gate(scores))


def plant(model, layers, seed, steps=60):
    choices = random.Random(seed)
    faults = {
        step: {
            "step": step,
            "rank": choices.randrange(dist.get_world_size() if dist.is_initialized() else 1),
            "module": choices.choice(sorted(layers)),
            "pass": choices.choice(["forward", "backward"]),
            "value": choices.choice(["inf", "nan"]),
        }
        for step in sorted(choices.sample(range(1, steps), steps // 3))
    }

    def loss(step):
        fault = faults.get(step)
        for name, layer in layers.items():
            layer.fault = fault if fault and (fault["rank"], fault["module"]) == (rank(), name) else None
        return loss_of(model)

    scaler = torch.amp.GradScaler("cpu", init_scale=1024, backoff_factor=0.9)
    return {**scaled(model, scaler=scaler, steps=steps, loss=loss), "faults": list(faults.values())}


def random_faults():
    model = nn.Sequential(Block(), Block(), Block(), Layer(16, 4))
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Layer)}
    return plant(spread(model, bucket_cap_mb=0.001), layers, seed=dist.get_world_size())


class Recomputed(Block):
    def __init__(self, reentrant):
        super().__init__()
        self.reentrant = reentrant

    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=self.reentrant)


def faults_under_checkpoints():
    model = nn.Sequential(Layer(16, 16), Recomputed(True), Recomputed(False), Layer(16, 4))
    return plant(
        model, {name: each for name, each in model.named_modules() if isinstance(each, Layer)}, seed=1
    )


def compiled_whole():
    """DDP inside the compiled region, and a backward pass that is compiled too."""
    model = network()
    model[0].compile(backend="aot_eager")
    return scaled(torch.compile(spread(model), backend="aot_eager"))


def fault_in_compiled_region():
    graphs, model = [], network()
    inner = model[2]
    model[2] = torch.compile(nn.Sequential(inner, nn.ReLU()), backend=counting_backend(graphs))
    healthy = inner.bias.detach().clone()

    def loss(step):
        inner.bias.data.copy_(healthy + (1e6 if step == 5 else 0))
        return loss_of(model)

    return {**scaled(model, scaler=torch.amp.GradScaler("cpu", init_scale=64), loss=loss), "graphs": graphs}


def bad_batch():
    model = spread(network())

    def loss(step):
        batch = torch.randn(8, 16)
        batch[0, 0] = math.nan if (step, rank()) == (6, 1) else 0
        return loss_of(model, torch.bfloat16, batch)

    return unscaled(model, loss=loss)


def known_layers():
    """The output is 100, and its gradients are 0, 2^-20, 1 and 1, in steps that change nothing."""
    model = nn.Sequential(nn.Linear(1, 4, bias=False))
    nn.init.constant_(model[0].weight, 100)
    factors = torch.tensor([0, 2.0**-20, 1, 1])

    def loss(step):
        with torch.autocast("cpu", torch.float16):
            return (model(torch.ones(1, 1)).float() * factors).sum()

    return scaled(model, sgd(model, lr=0), scaler=torch.amp.GradScaler("cpu", init_scale=4), loss=loss)


def with_factor(factor, model=None, scaler=None, **options):
    model = model or network()
    scaler = scaler or torch.amp.GradScaler("cpu", init_scale=1024)
    return scaled(model, scaler=scaler, loss=lambda step: loss_of(model) * factor(step), **options)


def collapse():
    return with_factor(lambda step: math.nan if step >= 25 else 1, steps=45)


def never_finite():
    return with_factor(lambda step: math.nan, steps=20)


def periodic():
    return with_factor(lambda step: 1e9 if step % 16 == 15 else 1, steps=82)


def probing():
    model = network()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20, growth_interval=8)
    return scaled(model, sgd(model, lr=1e-4), scaler=scaler, steps=120)


def disagreement():
    return with_factor(lambda step: 1e9 if (step, rank()) == (7, 2) else 1)


def scheduler(guarded=False):
    model, scaler = network(), torch.amp.GradScaler("cpu", init_scale=1024)
    optimizer = sgd(model)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    scales = [1024]

    def after():
        scales.append(scaler.get_scale())
        if not guarded or scales[-1] >= scales[-2]:
            schedule.step()

    return with_factor(
        lambda step: 1e9 if step in (3, 8) else 1, model, scaler, optimizer=optimizer, after=after
    )


def guarded_scheduler():
    return scheduler(guarded=True)


def wrong_parameters():
    return unscaled(network(), sgd(network()))


def forgotten_step():
    model = network()
    optimizer = sgd(model)
    for _ in range(12):
        optimizer.zero_grad()
        loss_of(model, torch.float32).backward()
    return {"model": model}
