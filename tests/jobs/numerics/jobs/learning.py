"""Jobs whose numbers go wrong in known ways: learning.py FOLDER JOB[+OPTION=VALUE]...[:RANKS]...

Each returns what it knows of itself, counted without ampscope.
"""

import copy
import math
import pydoc_data.topics
import random
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "hook" / "jobs"))

import scenarios
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

DEVICE = scenarios.loops.DEVICE
# English prose that comes with every Python.
TEXT = torch.tensor(list("".join(pydoc_data.topics.topics.values()).encode("ascii", "replace")))
CONTEXT = 32
TYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def parallel(model):
    return DistributedDataParallel(model) if dist.is_initialized() else model


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(128, 32), nn.Embedding(CONTEXT, 32)
        self.block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True, norm_first=True)
        self.head = nn.Linear(32, 128)

    def forward(self, input_ids):
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        return self.head(self.block(self.tokens(input_ids) + self.places.weight, mask, is_causal=True))


def language(seed, bad=0, steps=120):
    """The bad batch is random bytes, as from a damaged file."""
    chance = random.Random(seed)
    bad_step, bad_rank = chance.randrange(40, steps - 5), chance.randrange(dist.get_world_size())
    torch.manual_seed(seed * 16 + rank())
    model = parallel(LanguageModel())
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    norms = []
    for step in range(steps):
        batch = TEXT[torch.randint(len(TEXT) - CONTEXT - 1, (16, 1)) + torch.arange(CONTEXT + 1)]
        if bad and (step, rank()) == (bad_step, bad_rank):
            batch = torch.randint_like(batch, 128)
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(batch[:, :-1])
        F.cross_entropy(logits.float().flatten(0, 1), batch[:, 1:].flatten()).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())
        optimizer.step()
        optimizer.zero_grad()
    return {"model": model, "step": bad_step, "rank": bad_rank, "norms": norms}


def network(*middle):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), *middle, nn.Tanh(), nn.Linear(64, 1)).to(DEVICE)
    torch.manual_seed(1 + rank())
    return model


def sample(size=32):
    inputs = torch.randn(size, 16)
    return inputs.to(DEVICE), (inputs[:, :1] + torch.randn(size, 1) / 10).to(DEVICE)


def regression(fault="", clip=0, shard=0, fused=0, steps=60):
    """Rank 1 gets a bad batch at step 30, or the learning rate leaps there."""
    model = network(nn.Dropout(0.05))
    if shard:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model)
    else:
        model = parallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, fused=bool(fused))
    scaler = torch.amp.GradScaler(DEVICE, enabled=bool(fused))
    norms = []
    for step in range(steps):
        inputs, targets = sample()
        if (step, rank()) == (30, 1) and fault in ("spike", "nan"):
            inputs[3, 0], targets = (math.nan, targets) if fault == "nan" else (1, targets * 6)
        if step == 30 and fault == "rate":
            optimizer.param_groups[0]["lr"] = 0.6
        scaler.scale(F.mse_loss(model(inputs), targets)).backward()
        if DEVICE == "cpu":
            whole = [each.grad.full_tensor() if shard else each.grad for each in model.parameters()]
            norms.append(torch.cat([each.flatten() for each in whole]).norm().item() / scaler.get_scale())
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), 0.4)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return {"model": model, "norms": norms}


def two_optimizers(calls=""):
    """They share each pass. With `calls`, it logs a norm before or after clipping, and skips a NaN."""
    model = network()
    optimizers, norms = [torch.optim.SGD(model[index].parameters(), 0.01) for index in (0, 2)], []
    for step in range(12):
        inputs, targets = sample()
        F.mse_loss(model(inputs), targets * (math.nan if calls and step == 9 else 1)).backward()
        norms.append(torch.cat([each.grad.flatten() for each in model.parameters()]).norm().item())
        if calls == "before":
            nn.utils.clip_grad_norm_(model[2].parameters(), math.inf)
        is_finite = not calls or nn.utils.clip_grad_norm_(model.parameters(), 0.05).isfinite()
        if calls == "after":
            nn.utils.clip_grad_norm_(model.parameters(), math.inf)
        for optimizer in optimizers if is_finite else ():
            optimizer.step()
        model.zero_grad()
    return {"model": model, "norms": norms}


def rounding(rate, kind="bf16", steps=60):
    """Counts over all weights that have a gradient. Half of the embedding's rows never get one."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(512, 96),
        nn.Linear(96, 192),
        nn.LayerNorm(192),
        nn.GELU(),
        nn.Linear(192, 96),
        nn.Linear(96, 8),
    )
    model[4].requires_grad_(False)
    model.to(DEVICE, torch.float32 if kind == "autocast" else torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), float(rate))
    if kind == "stochastic":
        import torchao.optim

        torch._dynamo.config.disable = True
        optimizer = torchao.optim._AdamW(model.parameters(), float(rate), bf16_stochastic_round=True)
    due = unchanged = 0
    for _ in range(steps):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=kind == "autocast"):
            outputs = model(torch.randint(256, (16,)).to(DEVICE))
        F.mse_loss(outputs.float(), torch.randn(16, 8).to(DEVICE)).backward()
        before = [
            (each, each.detach().clone(), each.grad != 0)
            for each in model.parameters()
            if each.grad is not None
        ]
        optimizer.step()
        optimizer.zero_grad()
        due += sum(has_gradient.sum() for *_, has_gradient in before)
        unchanged += sum((has_gradient & (each == old)).sum() for each, old, has_gradient in before)
    return {"model": model, "lost": (unchanged / due).item()}


class Spread(nn.Module):
    """Its outputs cover 44 powers of two."""

    def forward(self, inputs):
        return inputs * 2 ** torch.linspace(-40, 4, inputs.shape[-1], dtype=inputs.dtype)


def flushed_by_casting(tensor, dtype):
    scale = torch.finfo(dtype).max / tensor.abs().max().float() if dtype.itemsize == 1 else 1
    return (((tensor.float() * scale).to(dtype).float() == 0) & (tensor != 0)).float().mean().item()


def ranges():
    model = nn.Sequential(nn.Linear(16, 256), Spread(), nn.Linear(256, 1))
    optimizer, truth = torch.optim.SGD(model.parameters(), 1e-5), {}

    def note(name, tensor):
        for kind, dtype in TYPES.items():
            truth.setdefault(f"{name} {kind}", []).append(flushed_by_casting(tensor.detach(), dtype))

    def watch(name, output):
        note(f"{name} activation", output)
        output.register_hook(lambda gradient: note(f"{name} gradient", gradient))

    for name, module in model.named_children():
        module.register_forward_hook(lambda _module, _inputs, output, name=name: watch(name, output))
    for _ in range(8):
        inputs, targets = sample(600)
        with torch.autocast("cpu", torch.bfloat16):
            outputs = model(inputs)
        F.mse_loss(outputs.float(), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    return {"model": model, "truth": {key: sum(shares[3:]) / 5 for key, shares in truth.items()}}


def float8():
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 16)).bfloat16()
    convert_to_float8_training(model, config=Float8LinearConfig(emulate=True))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(12):
        model(sample()[0].bfloat16()).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return {"model": model}


def replays(power, limit=32, alone=0, nan=0):
    """With `alone`, the ranks share no gradients, and only rank 1's overflow."""
    import ampscope

    model = network(nn.BatchNorm1d(64), nn.Dropout(0.3))
    model = model if alone else parallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    scaler, attempts = torch.amp.GradScaler(DEVICE, 2.0**power), []
    for step in range(6):
        inputs, targets = sample()
        # The first batch has by far the largest gradients, so no later one overflows.
        weight = 16 if step == 0 and (rank() == 1 or not alone) else 1e-3
        for attempt in ampscope.replay(model, scaler, limit=limit):
            with torch.autocast(DEVICE, torch.float16):
                outputs = model(inputs)
            loss = F.mse_loss(outputs.float(), targets) * (
                math.nan if nan and (step, rank()) == (3, 1) else weight
            )
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            attempts.append((step, attempt))
        optimizer.zero_grad()
    return {"model": model, "attempts": attempts, "power": round(math.log2(scaler.get_scale()))}


class Root(nn.Module):
    def forward(self, inputs):
        return (inputs + 40).sqrt()


def saved(folder):
    """Whether step 9 gives NaN depends on both its batch and its dropout, so only the same two repeat it."""
    model = parallel(network(nn.Dropout(0.5), Root()))
    data = [
        (inputs * (1000 if (step, rank()) == (9, 1) else 1), targets)
        for step in range(14)
        for inputs, targets in [sample()]
    ]
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step, (inputs, targets) in enumerate(torch.utils.data.DataLoader(data, batch_size=None)):
        weights = copy.deepcopy(model.module.state_dict())
        outputs = model(inputs)
        if step == 9:
            kept = weights, outputs.detach()
        F.mse_loss(outputs, targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    facts = {"model": model}
    if rank() == 1:
        batch, again = (
            torch.load(Path(folder, "step9-rank1.pt"), weights_only=True),
            network(nn.Dropout(0.5), Root()),
        )
        again.load_state_dict(kept[0])
        (call,) = batch["calls"]
        torch.set_rng_state(call["rng_state"])
        with torch.no_grad():
            outputs = again(*call["args"], **call["kwargs"])
        facts["loss_again"] = F.mse_loss(outputs, batch["targets"][0]).item()
        facts["same_outputs"] = torch.equal(outputs.nan_to_num(7), kept[1].nan_to_num(7))
        facts["same_batch"] = all(map(torch.equal, batch["loaded"][0], data[9]))
    return facts


def loop_of(label):
    name, *pairs = label.partition(":")[0].split("+")
    options = {
        key: int(value) if value.isdigit() else value for key, value in (pair.split("=") for pair in pairs)
    }
    if name == "saved":
        options["folder"] = Path(sys.argv[1], "batches")
    return lambda: globals()[name](**options)


if __name__ == "__main__":
    scenarios.loop_of = loop_of
    scenarios.main()
