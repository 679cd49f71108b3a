"""Loops with two optimizers and no framework. FLOPs are those of PyTorch's counter, in one more step."""

import json
import sys

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.utils.flop_counter import FlopCounterMode

torch.set_num_threads(1)
torch.manual_seed(0)


class Generator(nn.Sequential):
    pass


class Discriminator(nn.Sequential):
    pass


def flops_of(passes):
    with FlopCounterMode(display=False) as counter:
        passes()
    return counter.get_total_flops()


def gan():
    """The steps of DCGAN, which also draws samples now and then."""
    maker = Generator(nn.ConvTranspose2d(8, 16, 4), nn.ReLU(), nn.ConvTranspose2d(16, 1, 4, 2, 1), nn.Tanh())
    critic = Discriminator(nn.Conv2d(1, 16, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(16, 1, 4))
    adams = [torch.optim.Adam(each.parameters(), 2e-3, betas=(0.5, 0.999)) for each in (critic, maker)]

    def loss_of(images, label):
        scores = critic(images)
        loss = binary_cross_entropy_with_logits(scores, torch.full_like(scores, label))
        loss.backward()
        return loss.item()

    def step():
        critic.zero_grad()
        real = loss_of(torch.rand(16, 1, 8, 8), 1)
        fakes = maker(torch.randn(16, 8, 1, 1))
        losses = {"Discriminator": real + loss_of(fakes.detach(), 0)}
        adams[0].step()
        maker.zero_grad()
        losses["Generator"] = loss_of(fakes, 1)
        adams[1].step()
        return {"loss": losses}

    lines = []
    for index in range(80):
        lines.append(step())
        if index % 50 == 0:
            maker(torch.randn(16, 8, 1, 1))
    return lines, step


def compiled():
    """Muon for the matrices and AdamW for the rest, after one backward pass."""
    body = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32), nn.LayerNorm(32))
    model = nn.Sequential(nn.Embedding(64, 32), body, nn.Linear(32, 64))
    matrices = [weight for weight in body.parameters() if weight.dim() == 2]
    others = [weight for weight in model.parameters() if all(weight is not each for each in matrices)]
    optimizers = [torch.optim.Muon(matrices, 1e-2), torch.optim.AdamW(others, 1e-2)]

    def step(forward):
        text = torch.randint(1, 4, (8, 17)).cumsum(1)
        loss = cross_entropy(forward(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        return loss.item()

    fast, lines = torch.compile(model), []
    for _ in range(20):
        line = {"loss": step(fast), "tokens": 8 * 16}
        lines.append(line | {"grad_norm": nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()})
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()
    return lines, lambda: step(model)


lines, passes = {"gan": gan, "compiled": compiled}[sys.argv[1]]()
# PyTorch's counter is no part of the job that is recorded.
work = {} if "ampscope" in sys.modules else {"flops": flops_of(passes)}
for line in lines:
    print("LOG", json.dumps(line | work))
