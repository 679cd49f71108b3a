"""Jobs with one mistake each, or none: silent.py FOLDER JOB[+OPTION=VALUE]...[:RANKS]...

Each returns what it knows of itself, without ampscope: a SHA-1 of each weight after every step, and the
indices of the samples that it read.
"""

import contextlib
import hashlib
import itertools
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "hook" / "jobs"))

import scenarios
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_module
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler

DEVICE = scenarios.loops.DEVICE
WIDTH, CLASSES, BATCH, STEPS = 24, 4, 8, 32


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def ranks():
    return dist.get_world_size() if dist.is_initialized() else 1


class Points(torch.utils.data.Dataset):
    def __init__(self, count=4096, noise=0.0):
        self.points = torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(7))
        self.noise = noise

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        point = self.points[index]
        return point + self.noise * torch.randn(WIDTH), point[:CLASSES].argmax(), index


class Stream(IterableDataset):
    def __iter__(self):
        return iter(Points())


def epochs_of(loader, sets_epoch=True):
    for epoch in itertools.count():
        if sets_epoch and isinstance(loader.sampler, DistributedSampler):
            loader.sampler.set_epoch(epoch)
        yield from loader


def batches(data=None, sets_epoch=True, **sampling):
    data = data or Points()
    sampler = DistributedSampler(data, **{"num_replicas": ranks(), "rank": rank(), **sampling})
    return epochs_of(DataLoader(data, BATCH, sampler=sampler), sets_epoch)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 32), nn.Linear(32, WIDTH)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Net(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.stem = nn.Linear(WIDTH, WIDTH)
            self.blocks = nn.Sequential(Block(), Block())
            self.head = nn.Linear(WIDTH, CLASSES)
        self.to(DEVICE)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)))


class Loop:
    """A job replaces the parts that it does in its own way."""

    def __init__(self, net, model=None, data=None, weights=None):
        self.net, self.model, self.data = net, model or net, data or batches()
        self.optimizer = torch.optim.Adam(weights or net.parameters(), 3e-3)
        self.schedule = None
        self.facts = {"model": net, "history": [], "indices": [], "rates": [], "losses": []}

    def context(self, step):
        return contextlib.nullcontext()

    def before_update(self, step):
        pass

    def after_update(self, step):
        self.optimizer.zero_grad()
        if self.schedule:
            self.schedule.step()

    def note_weights(self):
        local = {name: getattr(each, "_local_tensor", each) for name, each in self.net.named_parameters()}
        self.facts["history"].append(
            {name: hashlib.sha1(each.detach().cpu().numpy()).hexdigest() for name, each in local.items()}
        )

    def run(self, steps=range(STEPS)):
        self.note_weights()
        for step, (points, labels, indices) in zip(steps, self.data):
            with self.context(step):
                loss = F.cross_entropy(self.model(points.to(DEVICE)), labels.to(DEVICE))
                loss.backward()
            self.before_update(step)
            self.facts["rates"].append(self.optimizer.param_groups[0]["lr"])
            self.optimizer.step()
            self.after_update(step)
            self.facts["indices"].append(indices.tolist())
            self.facts["losses"].append(loss.item())
            self.note_weights()
        return self.facts


def ddp_loop(net=None, data=None, **options):
    net = net or Net()
    return Loop(net, DDP(net, **options), data)


def also_after_update(loop, action):
    usual = loop.after_update
    loop.after_update = lambda step: (usual(step), action(step))
    return loop


def average(tensors):
    for tensor in tensors:
        dist.all_reduce(tensor)
        tensor /= ranks()


def hybrid_shards(seed):
    net, mesh = Net(seed), init_device_mesh(DEVICE, (2, 2), mesh_dim_names=("replicate", "shard"))
    for module in (*net.blocks, net):
        fully_shard(module, mesh=mesh)
    return Loop(net)


def tensor_parallel():
    net, mesh = Net(), init_device_mesh(DEVICE, (ranks(),), mesh_dim_names=("tp",))
    for block in net.blocks:
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    for module in (net.stem, net.head, *(block.norm for block in net.blocks)):
        distribute_module(
            module,
            mesh,
            input_fn=lambda _, inputs, mesh: dist.tensor.DTensor.from_local(inputs[0], mesh),
            output_fn=lambda _, output, mesh: output.to_local(),
        )
    return Loop(net, data=batches(num_replicas=1, rank=0))


# Replicas that part


def calls_the_inner_module():
    loop = ddp_loop()
    loop.wrapper, loop.model = loop.model, loop.net
    return loop.run()


def replaces_a_weight_after_wrapping():
    loop = ddp_loop(find_unused_parameters=True)
    loop.net.head.weight = nn.Parameter(loop.net.head.weight.detach().clone())
    loop.optimizer = torch.optim.Adam(loop.net.parameters(), 3e-3)
    return loop.run()


def clips_a_replicated_norm_on_one_rank(start=0):
    loop = tensor_parallel()
    gradient_of = lambda: loop.net.blocks[1].norm.weight.grad.to_local()  # noqa: E731
    loop.before_update = lambda step: rank() == 0 and step >= start and gradient_of().clamp_(-1e-3, 1e-3)
    return loop.run()


def group_leaves_ranks_out():
    groups = [dist.new_group(members) for members in ([0, 2], [1, 3], [0, 1], [2, 3])]
    loop = ddp_loop(process_group=groups[rank() % 2])
    # The ranks that split a sequence only add up their loss.
    return also_after_update(
        loop, lambda _: dist.all_reduce(torch.ones(1), group=groups[2 + rank() // 2])
    ).run()


def updates_by_hand():
    loop = ddp_loop()
    bias = loop.net.blocks[0].up.bias.data
    return also_after_update(loop, lambda _: bias.add_(1e-3 * torch.randn_like(bias))).run()


def leaves_norms_out_of_the_allreduce():
    loop = Loop(Net())

    def reduce_and_clip(step):
        average(each.grad for name, each in loop.net.named_parameters() if "norm" not in name)
        nn.utils.clip_grad_norm_(loop.net.parameters(), 0.1)

    loop.before_update = reduce_and_clip
    return loop.run()


def starts_from_different_seeds():
    return hybrid_shards(seed=rank()).run()


def schedules_on_rank_0():
    loop = ddp_loop()
    schedule = torch.optim.lr_scheduler.ExponentialLR(loop.optimizer, 0.9)
    return also_after_update(loop, lambda _: rank() == 0 and schedule.step()).run()


def flips_a_bit(at=23, on=1, weight=7):
    loop = ddp_loop()
    bits = list(loop.net.parameters())[weight].data.view(-1).view(torch.int32)[-1:]
    # The lowest bit might be rounded away by a later update.
    return also_after_update(
        loop, lambda step: (step, rank()) == (at, on) and bits.bitwise_xor_(1 << 6)
    ).run()


def never_wraps():
    return Loop(Net()).run()


# Data that repeats


def seeds_the_sampler_by_rank():
    return ddp_loop(data=batches(Points(ranks() * BATCH * STEPS, noise=0.1), seed=rank())).run()


def shuffles_everything_on_each_rank():
    return ddp_loop(data=epochs_of(DataLoader(Points(2 * BATCH * STEPS), BATCH, shuffle=True))).run()


def never_sets_the_epoch():
    return ddp_loop(data=batches(Points(ranks() * BATCH * 10, noise=0.1), sets_epoch=False)).run()


def never_splits_a_stream():
    return ddp_loop(data=epochs_of(DataLoader(Stream(), BATCH))).run()


def samples_by_local_rank():
    return ddp_loop(data=batches(Points(noise=0.1), rank=rank() % 2)).run()


# Weights that do not train


def checkpoints_without_an_input_gradient():
    net = Net()
    net.stem.requires_grad_(False)
    net.forward = lambda x: net.head(checkpoint(net.blocks, net.stem(x), use_reentrant=True))
    return Loop(net).run()


def detaches():
    net = Net()
    net.blocks[0].register_forward_hook(lambda module, inputs, output: output.detach())
    return ddp_loop(net, find_unused_parameters=True).run()


def detaches_in_eval_mode():
    net = Net().eval()
    net.stem.register_forward_hook(lambda module, inputs, output: output.detach())
    return Loop(net).run()


def zeroes_before_the_update():
    loop = Loop(Net())
    loop.optimizer = torch.optim.AdamW(loop.net.parameters())
    loop.before_update = lambda step: loop.optimizer.zero_grad(set_to_none=False)
    return loop.run()


def replaces_the_head_after_the_optimizer():
    loop = Loop(Net())
    loop.net.head = nn.Linear(WIDTH, CLASSES, device=DEVICE)
    return loop.run()


def never_zeroes():
    loop = Loop(Net())
    loop.after_update = lambda step: None
    return loop.run()


def schedule_runs_out():
    loop = ddp_loop()
    schedule = torch.optim.lr_scheduler.LambdaLR(loop.optimizer, lambda step: max(0, 1 - step / STEPS))
    return also_after_update(loop, lambda _: [schedule.step() for _ in range(ranks())]).run()


# Healthy jobs that look like those


def batch_norm():
    net = Net()
    net.blocks[0].norm = nn.BatchNorm1d(WIDTH, device=DEVICE)
    return ddp_loop(net, broadcast_buffers=False).run()


def lora():
    net = Net().requires_grad_(False)
    net.adapter = nn.Sequential(nn.Linear(WIDTH, 2, bias=False), nn.Linear(2, WIDTH, bias=False)).to(DEVICE)
    nn.init.zeros_(net.adapter[1].weight)
    net.stem.register_forward_hook(lambda module, inputs, output: output + net.adapter(inputs[0]))
    return ddp_loop(net).run()


def no_sync():
    loop = ddp_loop()

    @contextlib.contextmanager
    def after_a_micro_batch(step):
        with loop.model.no_sync():
            loop.model(next(loop.data)[0].to(DEVICE)).square().mean().backward()
        yield

    loop.context = after_a_micro_batch
    loop.after_update = lambda step: loop.optimizer.zero_grad(set_to_none=False)
    return loop.run()


def unused_experts(calls_all=0):
    class Experts(nn.ModuleList):
        def forward(self, x):
            return self[0](x) + sum(each(x[:0]).sum() for each in list(self)[1:] if calls_all)

    net = Net()
    net.blocks[1] = Experts(Block() for _ in range(3)).to(DEVICE)
    return ddp_loop(net, find_unused_parameters=True).run()


def padding():
    return ddp_loop(data=batches(Points(ranks() * BATCH * 5 + 1))).run()


def with_replacement():
    data = Points(100)
    sampler = RandomSampler(data, replacement=True, num_samples=10_000)
    return ddp_loop(data=epochs_of(DataLoader(data, BATCH, sampler=sampler))).run()


def takes_noise_first():
    loop = ddp_loop()
    torch.manual_seed(0)
    wrapper, held = loop.model, []
    loop.net.stem.register_forward_pre_hook(lambda module, inputs: inputs[0] + held.pop())
    loop.model = lambda points: (held.append(points), wrapper(torch.randn(BATCH, WIDTH)))[1]
    return loop.run()


def has_flags_for_samples(rows=BATCH):
    def flags():
        while True:
            yield torch.rand(rows, WIDTH).round(), torch.randint(CLASSES, (rows,)), torch.zeros(1)

    return Loop(Net(), data=flags()).run(range(10))


def one_made_up_batch():
    return ddp_loop(data=itertools.repeat(next(iter(DataLoader(Points(), BATCH))))).run()


def shares_a_batch():
    return tensor_parallel().run()


def replicates_shards():
    return hybrid_shards(seed=0).run()


def warms_up():
    loop = ddp_loop()
    loop.schedule = torch.optim.lr_scheduler.LambdaLR(loop.optimizer, lambda step: max(0, step - 12) / 20)
    return loop.run()


def local_sgd():
    loop = ddp_loop()
    state = post_localSGD_hook.PostLocalSGDState(None, None, 5, post_local_gradient_allreduce=False)
    loop.model.register_comm_hook(state, post_localSGD_hook.post_localSGD_hook)
    averager = PeriodicModelAverager(period=7, warmup_steps=5)
    # The averager takes only the weights that have a gradient.
    loop.after_update = lambda _: (averager.average_parameters(loop.net.parameters()), loop.net.zero_grad())
    return loop.run()


def local_sgd_by_hand():
    loop = Loop(Net())
    weights = [each.data for each in loop.net.parameters()]
    return also_after_update(loop, lambda step: step % 11 == 10 and average(weights)).run()


def own_heads():
    net = Net(seed=rank())
    net.forward = lambda x: net.head(wrapped(net.stem(x)))
    net.stem.requires_grad_(False)
    net.head = nn.Sequential(nn.LayerNorm(WIDTH), net.head).to(DEVICE)
    wrapped = DDP(net.blocks)
    return Loop(net).run()


def joins():
    loop = ddp_loop()
    for _ in range(3):
        with loop.model.join():
            loop.run(range(10 + rank()))
    return loop.facts


def master_weights():
    net = Net()
    masters = [nn.Parameter(each.detach().clone()) for each in net.parameters()]
    loop = Loop(net, weights=masters)

    def give_gradients(step):
        for master, weight in zip(masters, net.parameters()):
            master.grad = weight.grad.clone() if master.grad is None else master.grad.copy_(weight.grad)

    def take_weights(step):
        net.zero_grad()
        for master, weight in zip(masters[1:], list(net.parameters())[1:]):
            weight.data.copy_(master)

    loop.before_update, loop.after_update = give_gradients, take_weights
    return loop.run()


def closure():
    net = Net()
    model, optimizer = DDP(net), torch.optim.Adam(net.parameters())
    for points, labels, _ in itertools.islice(batches(), STEPS):

        def loss_of_batch(points=points, labels=labels):
            loss = F.cross_entropy(model(points.to(DEVICE)), labels.to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            return loss

        optimizer.step(loss_of_batch)
    return {"model": net}


# Resumes

SAVED_AT = 20


def resumable(seed=0):
    loop = ddp_loop(Net(seed))
    loop.schedule = torch.optim.lr_scheduler.ExponentialLR(loop.optimizer, 0.97)
    return loop, {"weights": loop.net, "optimizer": loop.optimizer, "schedule": loop.schedule}


def saves():
    """It goes on after its checkpoint, as a job does that is then stopped."""
    loop, pieces = resumable()

    def save(step):
        if step + 1 == SAVED_AT and rank() == 0:
            torch.save(
                {name: each.state_dict() for name, each in pieces.items()}, Path(sys.argv[1], "saved.pt")
            )

    return also_after_update(loop, save).run(range(SAVED_AT + 4))


def resumes(**restored):
    loop, pieces = resumable()
    saved = torch.load(Path(sys.argv[1], "saved.pt"))
    for name, piece in pieces.items():
        if restored.get(name, 1):
            piece.load_state_dict(saved[name])
    loop.data = itertools.islice(loop.data, SAVED_AT * restored.get("data", 1), None)
    return loop.run(range(SAVED_AT, STEPS))


def loop_of(label):
    name, *pairs = label.partition(":")[0].split("+")
    options = {key: int(value) for key, value in (pair.split("=") for pair in pairs)}
    return lambda: globals()[name](**options)


if __name__ == "__main__":
    scenarios.loop_of = loop_of
    scenarios.main()
