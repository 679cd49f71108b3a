"""One small transformer, trained in many ways: twins.py FOLDER train+OPTION=VALUE+...[:RANKS]..."""

import contextlib
import dataclasses
import random
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "hook" / "jobs"))

import scenarios
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

WORDS, WIDTH, BATCH, LENGTH = 48, 32, 8, 16


@dataclasses.dataclass
class Options:
    copy: int = 0  # Only tells two equal runs apart.
    steps: int = 12
    dtype: str = "fp32"
    layout: str = "ddp"
    micro: int = 1
    recompute: str = ""
    compiled: str = ""
    optimizer: str = "adam"
    clip: float = 0.0
    dropout: float = 0.0
    # These differ from a twin from the start.
    init: int = 0
    random: int = 0
    scale: float = 1.0
    decay: float = 0.01
    # A change of one ulp, at the place that this seed draws.
    ulp: int = 0
    # One of data, weights, rate, labels, nan, forward, backward and offset, from step `at` on the last rank.
    fault: str = ""
    at: int = 0


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x):
        heads = [each(x).unflatten(2, (2, -1)).transpose(1, 2) for each in (self.query, self.key, self.value)]
        return self.out(F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        self.drop = nn.Dropout(dropout) if dropout else nn.Identity()
        self.offset = 0.0

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.drop((self.mlp(x) + self.offset) - self.offset)


class Model(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.recompute = options.recompute
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList(Block(options.dropout) for _ in range(2))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, x):
        x = self.embed(x)
        for block in self.blocks:
            x = (
                checkpoint(block, x, use_reentrant=self.recompute == "reentrant")
                if self.recompute
                else block(x)
            )
        return self.head(x)


def nudged(tensor, place):
    """A copy in which one element has the next value of its type."""
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    bits = copy.view(-1).view({2: torch.int16, 4: torch.int32}[copy.element_size()])
    candidates = copy.view(-1).nonzero()
    bits[candidates[place % len(candidates)]] ^= 1
    return copy


class Changed(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, in_forward, in_backward):
        context.in_backward = in_backward
        return in_forward(tensor)

    @staticmethod
    def backward(context, gradient):
        return context.in_backward(gradient), None, None


def change_pass(module, direction, change):
    """Changes what the module computes in that pass. Returns the hook's handle."""
    if direction == "forward":
        return module.register_forward_hook(lambda _, __, y: Changed.apply(y, change, torch.clone))
    return module.register_forward_pre_hook(lambda _, args: Changed.apply(args[0], torch.clone, change))


def draw_ulp(seed, model, ranks):
    draw = random.Random(seed)
    what = ("forward", "backward", "forward", "backward", "reduction", "optimizer")[seed % 6]
    names = [name for name, each in model.named_modules() if isinstance(each, (nn.Linear, nn.LayerNorm))]
    if what in ("forward", "backward"):
        names += [
            name for name, each in model.named_modules() if isinstance(each, (Block, Attention, nn.ReLU))
        ]
    place = {
        "step": draw.randrange(3),
        "rank": draw.randrange(ranks),
        "module": draw.choice(names),
        "what": what,
    }
    return place, lambda tensor: nudged(tensor, seed * 7919)


def wrapped(model, options, ranks):
    for block in model.blocks if options.compiled == "blocks" else ():
        block.compile(backend="aot_eager")
    if ranks > 1 and options.layout == "fsdp":
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh("cpu", (ranks,))
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh)
    elif ranks > 1:
        model = nn.parallel.DistributedDataParallel(model)
    return torch.compile(model, backend="aot_eager") if options.compiled == "whole" else model


def train(options):
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    torch.manual_seed(options.init)
    model = Model(options)
    modules = dict(model.named_modules())
    ulp, nudge = draw_ulp(options.ulp, model, ranks) if options.ulp else ({}, None)
    runner = wrapped(model, options, ranks)
    kind, rate = {"adam": (torch.optim.AdamW, 3e-3), "sgd": (torch.optim.SGD, 0.3)}[options.optimizer]
    optimizer = kind(model.parameters(), rate, weight_decay=options.decay)
    torch.manual_seed(options.random)
    for step in range(options.steps):
        fault = options.fault if step >= options.at and rank == ranks - 1 else ""
        what = ulp["what"] if ulp and (ulp["step"], ulp["rank"]) == (step, rank) else ""
        generator = torch.Generator().manual_seed(step + 1000 * (fault == "data"))
        text = torch.randint(1, 4, (BATCH, LENGTH + 1), generator=generator).cumsum(1)
        text = (text + torch.randint(WORDS, (BATCH, 1), generator=generator)) % WORDS
        with contextlib.ExitStack() as hooks:
            if what in ("forward", "backward"):
                hooks.enter_context(change_pass(modules[ulp["module"]], what, nudge))
            if fault in ("forward", "backward"):
                hooks.enter_context(change_pass(model.blocks[1].mlp[2], fault, lambda tensor: 3 * tensor))
            if fault == "weights" and step == options.at:
                model.head.weight.data.mul_(3)
            model.blocks[1].offset = 1000.0 * (fault == "offset")
            for part in text[rank::ranks].chunk(options.micro):
                with torch.autocast("cpu", torch.bfloat16, enabled=options.dtype == "bf16"):
                    logits = runner(part[:, :-1]).float()
                labels = part[:, :-1] if fault == "labels" else part[:, 1:]
                loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten()) / options.micro
                (loss * float("nan") if fault == "nan" else loss).backward()
        for parameter in model.parameters() if options.scale != 1 else ():
            parameter.grad *= options.scale
        if what == "reduction":
            gradient = modules[ulp["module"]].weight.grad
            gradient.copy_(nudge(gradient))
        if options.clip:
            nn.utils.clip_grad_norm_(model.parameters(), options.clip)
        optimizer.param_groups[0]["lr"] = rate / 2 if fault == "rate" else rate
        with contextlib.ExitStack() as hooks:
            if what == "optimizer":
                weight = modules[ulp["module"]].weight.data
                hooks.enter_context(
                    optimizer.register_step_post_hook(lambda *_, own=weight: own.copy_(nudge(own)))
                )
            optimizer.step()
        optimizer.zero_grad()
    return {"model": model, "ulp": ulp}


def loop_of(label):
    given = dict(each.split("=") for each in label.partition(":")[0].split("+")[1:])
    options = Options(**{key: type(getattr(Options, key))(value) for key, value in given.items()})
    return lambda: train(options)


if __name__ == "__main__":
    scenarios.loop_of = loop_of
    scenarios.main()
