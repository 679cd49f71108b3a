"""Loops whose loss is not just the mean of what ranks give to backward(). Each returns what it would log."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "hook" / "jobs"))

import scenarios
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

DEVICE = scenarios.loops.DEVICE
STEPS, WORDS = 24, 32


def batch():
    text = (torch.randint(1, 4, (8, 17)).cumsum(1) % WORDS).to(DEVICE)
    return text[:, :-1], text[:, 1:].flatten()


def parts():
    torch.manual_seed(0)
    body, head = nn.Sequential(nn.Embedding(WORDS, 16), nn.Linear(16, 16)), nn.Linear(16, WORDS)
    torch.manual_seed(1 + dist.get_rank())
    model = nn.Sequential(body, head).to(DEVICE)
    return model, torch.optim.AdamW(model.parameters(), 1e-2, foreach=False)


def summed(value):
    total = value.detach().clone()
    dist.all_reduce(total)
    return total


def update(model, optimizer):
    for weight in model.parameters():
        dist.all_reduce(weight.grad)
    optimizer.step()
    optimizer.zero_grad()


def divided(by):
    """Rank 1 has some labels masked, and in step 16 nearly all."""
    (model, optimizer), losses, ranks = parts(), [], dist.get_world_size()
    for step in range(STEPS):
        inputs, labels = batch()
        if dist.get_rank() == 1 and by != "fixed":
            labels[: 120 if step == 16 else 32] = -100
        total = F.cross_entropy(model(inputs).flatten(0, 1), labels, reduction="sum")
        own = (labels != -100).sum()
        if by == "all":
            loss, divisor = total / summed(own), 1
        elif by == "all_times_ranks":
            loss, divisor = total / summed(own) * ranks, ranks
        elif by == "mean_count":
            loss, divisor = total / (summed(own) / ranks), ranks
        elif by == "own":
            loss, divisor = total / own, ranks
        elif by == "padded":
            loss, divisor = total / (3 * len(labels)), ranks
        else:
            loss, divisor = total / (ranks * len(labels)), 1
        loss.backward()
        update(model, optimizer)
        losses.append(summed(loss).item() / divisor)
    return {"model": model, "losses": losses}


def offloaded():
    """Its hook must run once for each saved tensor, as one that hands out copies from the CPU does."""
    (model, optimizer), losses, unpacked = parts(), [], []
    for _ in range(STEPS):
        inputs, labels = batch()
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: [each], lambda kept: unpacked.append(1) or kept.pop()
        ):
            loss = F.cross_entropy(model(inputs).flatten(0, 1), labels, reduction="sum") / (labels >= 0).sum()
        loss.backward()
        update(model, optimizer)
        losses.append(summed(loss).item() / dist.get_world_size())
    return {"model": model, "losses": losses}


class Joined(torch.autograd.Function):
    @staticmethod
    def forward(context, output, gradient, total):
        context.gradient = gradient
        return total.clone()

    @staticmethod
    def backward(context, _):
        return context.gradient, None, None


def chunked(join):
    """It also clips the body and the head in two calls, by one norm."""
    (model, optimizer), losses, norms = parts(), [], []
    body, head = model
    for _ in range(STEPS):
        inputs, labels = batch()
        output = body(inputs).flatten(0, 1)
        pieces, total = [each.requires_grad_() for each in output.detach().chunk(4)], 0
        for piece, own_labels in zip(pieces, labels.chunk(4)):
            loss = F.cross_entropy(head(piece), own_labels) / 4
            loss.backward()
            total = total + loss.detach()
        gradient = torch.cat([piece.grad for piece in pieces])
        if join == "function":
            Joined.apply(output, gradient, total).backward()
        else:
            output.backward(gradient)
        norm = nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
        for part in model:
            nn.utils.clip_grads_with_norm_(list(part.parameters()), 0.1, norm)
        update(model, optimizer)
        losses.append(summed(total).item() / dist.get_world_size())
        norms.append(norm.item())
    return {"model": model, "losses": losses, "norms": norms}


def engine():
    (model, optimizer), losses = parts(), []
    for _ in range(STEPS):
        inputs, labels = batch()
        loss = F.cross_entropy(model(inputs).flatten(0, 1), labels)
        flags = {
            "keep_graph": False,
            "create_graph": False,
            "allow_unreachable": True,
            "accumulate_grad": True,
        }
        torch.autograd.Variable._execution_engine.run_backward(
            tensors=(loss,), grad_tensors=(torch.ones_like(loss),), inputs=(), **flags
        )
        update(model, optimizer)
        losses.append(summed(loss).item() / dist.get_world_size())
    return {"model": model, "losses": losses}


def signed():
    """The critic of a Wasserstein GAN runs backward from one score with 1, and from the other with -1."""
    (model, optimizer), losses, one = parts(), [], torch.ones(1, device=DEVICE)
    for _ in range(STEPS):
        scores = []
        for sign in one, -one:
            scores.append(model(batch()[0]).sigmoid().mean().view(1) + 3 + sign)
            scores[-1].backward(sign)
        update(model, optimizer)
        losses.append(summed(scores[0] - scores[1]).item() / dist.get_world_size())
    return {"model": model, "losses": losses}


def rollouts():
    """The loader gives 32 prompts for each pass, which trains on 8 samples."""
    import ampscope

    model, optimizer = parts()
    wrapped = nn.parallel.DistributedDataParallel(model)
    for _ in torch.utils.data.DataLoader(range(32 * STEPS), batch_size=32):
        with ampscope.phase("rollouts"):
            inputs, labels = batch()
        F.cross_entropy(wrapped(inputs).flatten(0, 1), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return {"model": model}


def split_vocabulary():
    """The loss is a DTensor, and NaN from step 16 on."""
    from torch.distributed.tensor.parallel import ColwiseParallel, loss_parallel, parallelize_module

    model, losses = parts()[0], []
    mesh = dist.init_device_mesh(torch.device(DEVICE).type, (dist.get_world_size(),))
    parallelize_module(model[1], mesh, ColwiseParallel(use_local_output=False))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, foreach=False)
    torch.manual_seed(1)
    for step in range(STEPS):
        if step == 16:
            model[0][1].bias.data[0] = torch.nan
        inputs, labels = batch()
        with loss_parallel():
            loss = F.cross_entropy(model(inputs).flatten(0, 1), labels)
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return {"model": model[0], "losses": losses[:16]}


def unseen():
    model, optimizer = parts()
    for _ in range(STEPS):
        output = model(batch()[0])
        output.backward(torch.randn_like(output))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        update(model, optimizer)
    return {"model": model}


def loop_of(label):
    name, *arguments = label.partition(":")[0].split("+")
    return lambda: globals()[name](*arguments)


if __name__ == "__main__":
    scenarios.loop_of = loop_of
    scenarios.main()
