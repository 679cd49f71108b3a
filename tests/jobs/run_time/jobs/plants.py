"""A small language model under DDP, with one fault planted at seeded random places."""

import contextlib
import ctypes
import gc
import random
import time

import torch
import torch.distributed as dist
from loops import DEVICE
from torch import nn
from torch.utils.data import DataLoader

BLOCKS, WIDTH, WORDS, BATCH, LENGTH = 4, 96, 200, 8, 48


class Stopwatch:
    def __init__(self):
        self.seconds = 0

    @contextlib.contextmanager
    def running(self):
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start


class Mlp(nn.Module):
    delay = 0

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        if self.delay:
            time.sleep(self.delay)
        return self.down(self.up(x).relu())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mlp = nn.LayerNorm(WIDTH), Mlp()

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(BLOCKS))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, input_ids, attention_mask=None):
        x = self.embedding(input_ids)
        for layer in self.layers:
            x = layer(x)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), input_ids.flatten())


class Training:
    def __init__(self, seed, steps):
        self.choose, self.steps = random.Random(seed), steps
        self.rank, self.ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.model = Model().to(DEVICE)
        self.spread = nn.parallel.DistributedDataParallel(self.model) if self.ranks > 1 else self.model
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01, momentum=0.9)
        self.watch = Stopwatch()

    def some_steps(self, count):
        return sorted(self.choose.sample(range(4, self.steps), count))

    def run(self, before_step=lambda step: None, length=lambda step: LENGTH, **facts):
        for step in range(self.steps):
            before_step(step)
            tokens = torch.randint(WORDS, (BATCH, length(step)), device=DEVICE)
            # The last quarter of each sequence is padding.
            mask = (torch.arange(tokens.shape[1], device=DEVICE) < tokens.shape[1] * 3 // 4).expand_as(tokens)
            self.spread(tokens, mask).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return {"model": self.model, "seconds": self.watch.seconds, **facts}

    def pausing(self, pause, rank_of=lambda: None, times=5):
        """`rank_of` gives each pause's rank, or None for all."""
        places = {step: rank_of() for step in self.some_steps(times)}

        def before_step(step):
            if step in places and places[step] in (None, self.rank):
                with self.watch.running():
                    pause()

        return self.run(before_step, places=list(places.items()))

    def any_rank(self):
        return self.choose.randrange(self.ranks)


def clean(folder, seed=0, steps=60):
    return Training(seed, steps).run()


def garbage(folder, seed=0, steps=60):
    job = Training(seed, steps)
    gc.disable()
    heap = [[] for _ in range(1_500_000)]
    return {**job.pausing(gc.collect, job.any_rank, times=12), "objects": len(heap)}


def checkpoints(folder, seed=0, steps=60, saver="torch"):
    job = Training(seed, steps)
    state = {**job.model.state_dict(), **{f"more.{part}": torch.ones(20_000) for part in range(1500)}}
    if saver == "distributed":
        import torch.distributed.checkpoint as dcp

        return job.pausing(lambda: dcp.save(state, checkpoint_id=folder), times=2)
    if saver == "safetensors":
        from safetensors.torch import save_file as save
    else:
        save = torch.save
    facts = job.pausing(lambda: save(state, folder / "state"), lambda: 0, times=6)
    if job.rank == 0:
        (folder / "state").unlink()
    return facts


def evaluation(folder, seed=0, steps=60, rank=None, switches=1):
    job = Training(seed, steps)
    batches = DataLoader(torch.randint(WORDS, (40 * BATCH, LENGTH)), BATCH)

    def evaluate():
        job.model.train(not switches)
        with torch.no_grad():
            sum(job.model(batch.to(DEVICE)).item() for batch in batches)
        job.model.train()

    return job.pausing(evaluate, lambda: rank, times=4)


def teacher(folder, seed=0, steps=20):
    """Passes without gradients that are part of every step."""
    job, teachers = Training(seed, steps), [Model().eval().requires_grad_(False) for _ in range(4)]

    def label(step):
        job.model.eval()
        with torch.no_grad():
            for each in (*teachers * (1 + step % 3), job.model):
                each(torch.randint(WORDS, (BATCH, LENGTH)))
        job.model.train()

    return job.run(label)


def averaged_copy(folder, seed=0, steps=40):
    job, copy = Training(seed, steps), Model().eval()

    def evaluate():
        with torch.no_grad():
            copy(torch.randint(WORDS, (BATCH, LENGTH)))
        time.sleep(0.2)  # A metric.

    return job.pausing(evaluate, times=3)


def observed(folder):
    """An observer's repr() reads its tensors."""
    job = Training(0, 10)
    job.model.layers[0].observer = torch.ao.quantization.MinMaxObserver().to(DEVICE)
    count = ctypes.CDLL(None).null_device_count
    before = count(b"cudaStreamSynchronize")
    return {**job.run(), "waits": count(b"cudaStreamSynchronize") - before}


def slowdown(folder, seed=0, steps=60):
    job = Training(seed, steps)
    start, rank, delay = job.choose.randrange(15, steps - 15), job.any_rank(), job.choose.uniform(0.05, 0.08)

    def before_step(step):
        if (step, job.rank) == (start, rank):
            job.model.layers[1].mlp.delay = delay

    return job.run(before_step, start=start, rank=rank, planted=delay * (steps - start))


def slow_module(folder, seed=0, steps=24, rank=None):
    job = Training(seed, steps)
    block, delay = job.choose.randrange(BLOCKS), job.choose.uniform(0.03, 0.06)
    if rank in (None, job.rank):
        job.model.layers[block].mlp.delay = delay
    return job.run(module=f"layers.{block}.mlp", planted=delay)


def lengths(folder, seed=0, steps=40, fixed=0):
    job = Training(seed, steps)
    own = random.Random(job.rank)
    return job.run(length=lambda step: (24, 240)[job.rank] if fixed else own.choice((8, 24, 240)))


def leak(folder, seed=0, steps=40):
    kept = []
    return Training(seed, steps).run(lambda step: kept.append(torch.ones(1 << 20, device=DEVICE)))


def recompiling(folder, seed=0, steps=30):
    job = Training(seed, steps)
    job.spread = torch.compile(job.model, backend="aot_eager", dynamic=False, fullgraph=True)
    return job.run(length=lambda step: LENGTH + step // 12)
