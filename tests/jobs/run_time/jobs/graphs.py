"""Compiled models, and products of other kinds, each with its FLOPs by a closed formula."""

import gc
import sys
import time
import types

import torch
from loops import DEVICE
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

LAYERS, WIDTH, HEADS, WORDS, BATCH, LENGTH = 2, 32, 2, 50, 4, 24


def train(model, loss_of, steps=12, **facts):
    """`loss_of` gets the step."""
    optimizer, times = torch.optim.SGD(model.parameters(), 0.01), []
    for step in range(steps):
        start = time.perf_counter()
        loss_of(step).backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    counters = torch._dynamo.utils.counters
    compiled = {"graphs": counters["stats"]["unique_graphs"], "breaks": sum(counters["graph_break"].values())}
    return {"model": model, "times": times, "compiled": compiled, **facts}


def split(x):
    return x.unflatten(-1, (HEADS, -1)).transpose(1, 2)


class Block(nn.Module):
    def __init__(self, attend, breaks):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.attend, self.breaks = attend, breaks

    def forward(self, x):
        mixed = self.attend(*map(split, self.qkv(x).chunk(3, -1))).transpose(1, 2).flatten(2)
        if self.breaks:
            torch._dynamo.graph_break()
        return x + self.out(mixed)


class Recomputed(nn.Module):
    def __init__(self, block, reentrant=False):
        super().__init__()
        self.block, self.reentrant = block, reentrant

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=self.reentrant)


def language_model(attend=scaled_dot_product_attention, breaks=False):
    blocks = [Block(attend, breaks) for _ in range(LAYERS)]
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS)).to(DEVICE)


def flops_of(length, pairs=None):
    weights = LAYERS * 4 * WIDTH * WIDTH + WIDTH * WORDS
    return 6 * weights * BATCH * length + 12 * LAYERS * WIDTH * (pairs or BATCH * length * length)


def train_on_tokens(model, called, length=lambda step: LENGTH, **facts):
    def loss_of(step):
        return called(torch.randint(WORDS, (BATCH, length(step)), device=DEVICE)).square().mean()

    return train(model, loss_of, **facts)


def compiled(folder, what="model", recomputes="no", breaks=0, varies=0, backend="aot_eager"):
    """A checkpoint lies `inside` what is compiled, or `outside`, or is `reentrant` there."""
    called = model = language_model(breaks=breaks)
    for index in range(1, 1 + LAYERS):
        if recomputes == "inside":
            model[index] = Recomputed(model[index])
        if what == "blocks":
            model[index] = torch.compile(model[index], backend=backend)
        if recomputes in ("outside", "reentrant"):
            model[index] = Recomputed(model[index], recomputes == "reentrant")
    if what != "blocks":
        called = torch.compile(model if what == "model" else lambda x: model(x), backend=backend)
    lengths = [10, 16, 16, 20] if varies else []
    return train_on_tokens(
        model, called, lambda step: (lengths[step:] or [LENGTH])[0], flops=flops_of(LENGTH)
    )


def flex(folder, backend=None):
    from torch.nn.attention.flex_attention import flex_attention

    # PyTorch refuses gradients on a CPU only because Inductor has no kernel for them.
    sys.modules[flex_attention.__module__]._validate_device = lambda *tensors: None
    model = language_model(flex_attention)
    called = torch.compile(model, backend=backend) if backend else model
    return train_on_tokens(model, called, steps=5, flops=flops_of(LENGTH))


def packed(folder, backend=None, through="varlen_attn"):
    """The CPU has no kernels for these operators, so it gets some that compute nothing."""
    from torch.nn.attention import varlen

    def forward(query, *others, **options):
        return query.clone(), query.new_zeros(HEADS, len(query)), *(torch.zeros(2) for _ in range(3))

    def backward(gradient, query, key, value, *others, **options):
        return gradient.clone(), torch.zeros_like(key), torch.zeros_like(value)

    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", forward, "CPU")
    library.impl("_flash_attention_backward", backward, "CPU")
    lengths = torch.tensor([0, 4, 60, 2, 30])
    offsets = lengths.cumsum(0).int()

    def attend(*three):
        three = [each.transpose(1, 2).flatten(0, 1).contiguous() for each in three]
        if through == "varlen_attn":
            mixed = varlen.varlen_attn(*three, offsets, offsets, 60, 60)
        else:
            mixed = torch.ops.aten._flash_attention_forward(
                *three, offsets, offsets, 60, 60, 0, False, False
            )[0]
        return mixed.unflatten(0, (BATCH, -1)).transpose(1, 2)

    model = language_model(attend)
    called = torch.compile(model, backend=backend) if backend else model
    return train_on_tokens(model, called, steps=5, flops=flops_of(LENGTH, int(lengths.square().sum())))


class Weighted(nn.Module):
    def __init__(self, shape, function):
        super().__init__()
        self.weight, self.function = nn.Parameter(torch.randn(shape) / 8), function

    def forward(self, x):
        return self.function(x, self.weight)


def train_products(shape, function, backend=None):
    """A plain layer comes first, so the function has both its gradients."""
    model = nn.Sequential(nn.Linear(32, 32), Weighted(shape, function))
    called = torch.compile(model, backend=backend) if backend else model
    flops = 64 * 32 * (4 * 32 + 6 * 48)
    return train(model, lambda step: called(torch.ones(64, 32)).float().square().mean(), 5, flops=flops)


def grouped(folder, backend=None):
    offsets = torch.tensor([8, 24, 64], dtype=torch.int32)

    def experts(x, weights):
        return torch._grouped_mm(x.bfloat16(), weights.bfloat16().mT, offs=offsets)

    return train_products((3, 48, 32), experts, backend)


def with_gradients(product):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.save_for_backward(x, weight)
            return product(x, weight.T)

        @staticmethod
        def backward(context, gradient):
            x, weight = context.saved_tensors
            return product(gradient, weight), product(gradient.T, x)

    return Product.apply


def scaled(folder, version=1, backend=None):
    library = torch.library.Library("aten", "IMPL")
    library.impl(
        "_scaled_mm_v2", lambda left, right, *others, **_: torch.ones(len(left), len(right.T)), "CPU"
    )

    def product(left, right):
        left, right = (each.contiguous().to(torch.float8_e4m3fn) for each in (left, right.T))
        one = torch.ones(())
        if version == 1:
            return torch._scaled_mm(left, right.T, one, one, out_dtype=torch.float32)
        return torch._scaled_mm_v2(left, right.T, [one], [0], [0], [one], [0], [0], None, torch.float32)

    return train_products((48, 32), with_gradients(product), backend)


def own_kernel(folder, backend=None):
    """Nothing in its name says that it multiplies."""

    @torch.library.custom_op("vendor::fast", mutates_args=())
    def fast(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(left.detach().numpy() @ right.detach().numpy())

    fast.register_fake(lambda left, right: left.new_empty(len(left), right.shape[1]))
    return train_products((48, 32), with_gradients(fast), backend)


def product_outside(folder):
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))

    def loss_of(step):
        features = model(torch.ones(64, 32))
        return (features @ features.T).mean()

    return train(model, loss_of, 5, flops=64 * 32 * (10 * 32 + 6 * 64))


def gan(folder, critic_steps=1):
    """As PyTorch's DCGAN, it draws samples with gradients on after its first step."""
    maker = nn.Sequential(nn.ConvTranspose2d(4, 8, 4), nn.ConvTranspose2d(8, 3, 4, 4))
    if critic_steps > 1:
        maker = nn.Sequential(nn.Flatten(), nn.Linear(4, 768), nn.Unflatten(1, (3, 16, 16)))
    critic = nn.Sequential(nn.Conv2d(3, 8, 4, 2), nn.Conv2d(8, 1, 4))
    of_maker, of_critic = (torch.optim.SGD(each.parameters(), 0.001) for each in (maker, critic))

    def iteration(trains_maker=True):
        critic(torch.randn(8, 3, 16, 16)).mean().backward()
        made = maker(torch.randn(8, 4, 1, 1))
        critic(made.detach()).mean().backward()
        of_critic.step()
        if trains_maker:
            critic(made).mean().backward()
            of_maker.step()

    for step in range(20):
        iteration(step % critic_steps == 0)
        if step == 0:
            maker(torch.randn(64, 4, 1, 1))
    with FlopCounterMode(display=False) as counter:
        iteration()
    return {"model": maker, "flops": counter.get_total_flops()}


class Mixer(nn.Module):
    """It has only products, which Inductor leaves to PyTorch's kernels, and so needs no Triton."""

    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(64, width, bias=False), nn.Linear(width, 64, bias=False)

    def forward(self, x):
        wide = self.up(x)
        return self.down(wide @ wide.T @ wide)


def inductor(folder, what="model", mode="default"):
    # Inductor asks Triton for a key to its cache, and Triton finds no driver.
    torch.utils._triton.triton_backend = lambda: types.SimpleNamespace(hash=str)
    torch._inductor.config.compile_threads = 1
    widths = 64, 128
    called = model = nn.Sequential(Mixer(widths[0]), Recomputed(Mixer(widths[1]))).to(DEVICE)
    if what == "model":
        called = torch.compile(model, mode=mode)
    for part in model if what == "blocks" else ():
        part.compile()
    batch = torch.randn(32, 64, device=DEVICE) / 8
    flops = sum(6 * 32 * width * 2 * (64 + 32) for width in widths)
    facts = train(model, lambda step: called(batch.detach().requires_grad_()).square().mean(), flops=flops)
    return {**facts, "cache_hits": torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"]}


class Staged(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (1 + 0.01 * self.stage)


def staged(folder, every=3, steps=30, follows_advice=0):
    model = Staged(8, 8)
    called = torch.compile(model, backend="aot_eager")
    if follows_advice:
        model.register_buffer("stage", torch.zeros(()))

    def loss_of(step):
        if follows_advice:
            model.stage.fill_(step // every)
        else:
            model.stage = step // every
        return called(torch.ones(4, 8)).sum()

    return train(model, loss_of, steps, line=Staged.forward.__code__.co_firstlineno)


def growing(folder, follows_advice=0):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    called = torch.compile(model, backend="aot_eager", dynamic=bool(follows_advice))
    return train(model, lambda step: called(torch.ones(2 + step // 4, 8)).sum(), 20)


def captioned(folder):
    model = nn.Linear(8, 8)
    called = torch.compile(lambda x, caption: model(x) * len(caption.split()), backend="eager")
    return train(model, lambda step: called(torch.ones(4, 8), f"private words {step // 3}").sum())


def penalised(folder):
    """The loss holds a gradient, as in a WGAN."""

    def network():
        return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 8))

    def loss_of(model):
        batch = torch.ones(4, 16, requires_grad=True)
        score = model(batch).square().sum()
        return score + torch.autograd.grad(score, batch, create_graph=True)[0].square().sum()

    model = network()
    # Forward, the gradient of its input, and two gradients of each of those products.
    return train(model, lambda step: loss_of(model), 5, flops=6 * 2 * 4 * (16 * 32 + 32 * 8))


def big_heap(folder):
    """Its steps leave no objects behind, and from step 9 on any 700 new ones bring a full collection."""
    model = nn.Sequential(*(nn.Tanh() for _ in range(1000)), nn.Linear(2, 2))
    batch, heap, moments = torch.ones(2, 2, requires_grad=True), [], []

    def collects(moment, facts):
        if facts["generation"] == 2:
            moments.append(time.perf_counter())

    def loss_of(step):
        if step == 8:
            gc.disable()
            heap.extend([] for _ in range(500_000))
            gc.collect(1)
            gc.set_threshold(700, 0, 0)
            gc.callbacks.append(collects)
            gc.enable()
        return model(batch).sum()

    return {**train(model, loss_of), "collection": moments}


def replayed(folder, how="passes", scales=0):
    """A CUDA graph holds the `passes` or the whole `step`, or each pass of the `callable` has one.

    The null device computes while it captures, and not in a replay. So the loop writes each loss itself.
    """
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 4)).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, weight_decay=0.1, fused=bool(scales))
    scaler = torch.amp.GradScaler(DEVICE, enabled=bool(scales))
    batch, graph, losses = torch.ones(8, 16, device=DEVICE), torch.cuda.CUDAGraph(), []
    if how == "callable":
        torch.cuda.make_graphed_callables(model, (batch,))

    def passes():
        loss = model(batch).square().mean()
        scaler.scale(loss).backward()
        return loss.detach()

    def update():
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()

    for step in range(16):
        replays = step > 0 and how in ("passes", "step")
        if step == 1 and replays:
            optimizer.zero_grad()
            with torch.cuda.graph(graph):
                loss = passes()
                if how == "step":
                    update()
        if replays:
            loss.fill_(step)
            graph.replay()
        else:
            optimizer.zero_grad()
            loss = passes()
        if not (replays and how == "step"):
            update()
        losses.append(loss.item())
    return {"model": model, "losses": losses, "flops": 8 * 64 * (4 * 16 + 6 * 4)}


def compiles_late(folder):
    """A backward pass is compiled when it first runs, here inside autograd.grad() in step 1."""
    model = nn.Linear(8, 8)
    called = torch.compile(lambda x: x.sin() @ x.T, backend="aot_eager")

    def loss_of(step):
        batch = torch.ones(4, 8, requires_grad=True)
        result = called(batch).sum()
        if step > 0:
            torch.autograd.grad(result, batch)
        return model(batch).sum()

    facts = train(model, loss_of, flops=6 * 4 * 8 * (4 + 8))
    return {**facts, "is_profiled": torch.autograd._profiler_enabled()}
