"""Jobs rebuilt from public bug reports, and run as those of silent.py are.

Each is in plain PyTorch, and does what the reporter's framework did.
"""

import hashlib
import itertools
import random
import sys
from pathlib import Path

import silent
import torch
from silent import BATCH, STEPS, Loop, Net, Points, also_after_update, batches, ddp_loop
from torch.utils.data import DataLoader, DistributedSampler

EPOCH, SAVED_AT, THAWED_AT = 8, 16, 12


def unfreezes_after_wrapping():
    """pytorch-lightning 20340: BackboneFinetuning thaws weights that DDP has already left out."""
    net = Net()
    net.stem.requires_grad_(False)
    loop = ddp_loop(net)
    loop.optimizer = torch.optim.Adam([each for each in net.parameters() if each.requires_grad], 3e-3)

    def unfreeze(step):
        if step + 1 == THAWED_AT:
            loop.optimizer.add_param_group({"params": net.stem.requires_grad_(True).parameters()})

    return also_after_update(loop, unfreeze).run()


def misses_its_rank():
    """icefall 1616: a sampler of the job's own fails to detect the ranks, and gives each one every batch."""
    order = random.Random(0).sample(range(BATCH * STEPS), BATCH * STEPS)
    sampler = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
    return ddp_loop(data=DataLoader(Points(), batch_sampler=sampler)).run()


def rounds_the_norms_updates_away():
    """flame 47: all weights are in bf16, where a step of Adam is too small to move a norm's from 1."""
    net = Net().bfloat16()
    loop = Loop(net, data=((points.bfloat16(), *rest) for points, *rest in batches()))
    loop.optimizer = torch.optim.AdamW(net.parameters(), 3e-4)
    # NumPy has no bf16, and fp32 holds each of its values.
    loop.note_weights = lambda: loop.facts["history"].append(
        {
            name: hashlib.sha1(each.detach().float().cpu().numpy()).hexdigest()
            for name, each in net.named_parameters()
        }
    )
    return loop.run()


def by_epochs(epochs):
    """Its schedule warms up, and advances once in an epoch."""
    loop = Loop(Net(), data=itertools.chain.from_iterable(map(epoch_of, epochs)))
    schedule = torch.optim.lr_scheduler.LambdaLR(loop.optimizer, lambda epoch: (epoch + 1) / 5)
    also_after_update(loop, lambda step: (step + 1) % EPOCH == 0 and schedule.step())
    return loop, {"weights": loop.net, "optimizer": loop.optimizer, "schedule": schedule}


def epoch_of(number):
    data = Points(EPOCH * BATCH)
    sampler = DistributedSampler(data, 1, 0)
    sampler.set_epoch(number)
    return DataLoader(data, BATCH, sampler=sampler)


def saves_after_two_epochs():
    loop, pieces = by_epochs([0, 1])
    facts = loop.run(range(SAVED_AT))
    torch.save({name: each.state_dict() for name, each in pieces.items()}, Path(sys.argv[1], "saved.pt"))
    return facts


def resumed(epochs, restored):
    loop, pieces = by_epochs(epochs)
    saved = torch.load(Path(sys.argv[1], "saved.pt"))
    for name in restored:
        pieces[name].load_state_dict(saved[name])
    return loop.run(range(SAVED_AT, STEPS))


def resumes_without_the_schedule():
    """the_well 63: the optimizer brings the rate back, but only until the schedule's next step."""
    return resumed([2, 3], ["weights", "optimizer"])


def resumes_in_the_first_epochs_order():
    """pytorch-lightning 21938: workers draw the first epoch's indices before set_epoch() is called."""
    return resumed([0, 3], ["weights", "optimizer", "schedule"])


if __name__ == "__main__":
    silent.scenarios.loop_of = lambda label: globals()[label.partition(":")[0]]
    silent.scenarios.main()
