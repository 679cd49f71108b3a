"""Small language models on the null device, with its memory limited: hungry.py FOLDER LABEL...

A label is NAME+KEY=VALUE+...:RANKS. Its ranks are forked from this process, which has PyTorch loaded. Each
leaves what it knows of itself in LABEL.RANK.json. As under a launcher, the others are stopped when one fails.
"""

import collections
import contextlib
import ctypes
import functools
import gc
import json
import multiprocessing
import multiprocessing.connection
import os
import random
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

MIB = 1 << 20
WORDS, LENGTH = 512, 256
DEFAULTS = {"mib": 1024, "width": 128, "blocks": 6, "batch": 32, "steps": 4, "accumulate": 1, "seed": 0}
# The hook measures nothing in this step, so that MemTracker sees only the job.
TRACKED_STEP = 8


class Adapted(nn.Module):
    """A frozen layer with a LoRA."""

    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down, self.up = nn.Linear(base.in_features, 8, False), nn.Linear(8, base.out_features, False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(functional.gelu(self.up(self.norm(x))))


class Model(nn.Module):
    def __init__(self, width, blocks):
        super().__init__()
        self.embed = nn.Embedding(WORDS, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(blocks)))
        self.head = nn.Linear(width, WORDS)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


class Tracker(MemTracker):
    """It also keeps each class's own maximum, which does not depend on where the total peaks.

    Its peak is not the allocator's, because it does not see what an operator allocates inside itself.
    """

    def __init__(self, model):
        super().__init__()
        self.most = collections.Counter()
        # It would try to put a hook on the gradient of a frozen weight.
        for weight in model.parameters():
            if not weight.requires_grad:
                self._param_to_grad_hook_handles[weight] = mock.Mock(), mock.Mock()

    def _update_peak_stats(self, state):
        for device, classes in self._curr_mem_snap.items():
            for key, size in classes.items():
                name = getattr(key, "name", key)
                # It counts the temporaries of the optimizer's step as state.
                if device.type == "cuda" and not (self._in_opt and name == "OPT"):
                    self.most[name] = max(self.most[name], size)


def allocate_outside_pytorch(size):
    assert ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size)) == 0


def bytes_on_gpu(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def neighbour(device, connection, parents_end):
    """Another job, which takes as much of the GPU as it is told to, and ends when its rank does."""
    parents_end.close()
    with contextlib.suppress(EOFError):
        size = connection.recv()
        ctypes.CDLL(None).cudaSetDevice(device)
        allocate_outside_pytorch(size)
        connection.send(True)
        connection.recv()


class Job:
    def __init__(self, folder, label, rank):
        name, _, ranks = label.partition(":")
        self.name, *options = name.split("+")
        given = dict(option.split("=") for option in options)
        self.options = {**DEFAULTS, **{key: int(value) for key, value in given.items()}}
        self.rank, self.ranks, self.folder, self.label = rank, int(ranks or 1), Path(folder), label
        self.random = random.Random(self.options["seed"])
        planted = {"rank": self.random.randrange(self.ranks), "step": self.random.randrange(3, 16)}
        self.facts = {"pid": os.getpid(), "planted": planted}
        self.kept = []
        self.save()

    def save(self):
        (self.folder / f"{self.label}.{self.rank}.json").write_text(json.dumps(self.facts))

    def follow_advice(self, remedy, around="{}", **names):
        """Runs the code that a report printed, if the label asks for this remedy."""
        if remedy in self.options:
            code = json.loads((self.folder.parent / "advice.json").read_text())[remedy]
            return eval(around.format(code), {**globals(), **names})

    def make_model(self):
        torch.manual_seed(0)
        with torch.device("cuda"):
            model = Model(self.options["width"], self.options["blocks"])
        if "lora" in self.options:
            model.requires_grad_(False)
            for block in model.blocks:
                block.up, block.down = Adapted(block.up), Adapted(block.down)
        model.cuda()
        if "checkpointed" in self.options:
            apply_activation_checkpointing(model, check_fn=lambda each: isinstance(each, Block))
        self.follow_advice("checkpointing", model=model)
        self.follow_advice("some_blocks", model=model)
        if "fsdp" in self.options:
            for block in model.blocks:
                fully_shard(block)
            return fully_shard(model)
        return DistributedDataParallel(model) if self.ranks > 1 else model

    def make_optimizer(self, model):
        weights = [each for each in model.parameters() if each.requires_grad]
        optimizer = torch.optim.AdamW(weights, **self.follow_advice("fuse_optimizer", "dict({})") or {})
        names = {"optimizer": optimizer, "ZeroRedundancyOptimizer": ZeroRedundancyOptimizer}
        return self.follow_advice("shard_optimizer", **names) or optimizer

    def plant(self, step):
        """Returns the length of this step's samples."""
        planted = self.facts["planted"]
        if self.name == "varying":
            return self.random.randrange(LENGTH // 4, LENGTH + 1)
        if self.rank != planted["rank"] or step < planted["step"]:
            return LENGTH
        is_first, choose = step == planted["step"], self.random.randrange
        spare = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if self.name == "batch":
            return min(
                LENGTH * choose(4, 33), self.options.get("most_tokens", 1 << 30) // self.options["batch"]
            )
        if self.name == "leak":
            self.leak = choose(80, 160) * MIB if is_first else self.leak
            self.kept.append(torch.empty(self.leak, dtype=torch.uint8, device="cuda"))  # The leak.
        elif self.name == "too_large" and is_first:
            self.kept.append(bytes_on_gpu(spare - choose(60, 200) * MIB))
        elif self.name == "fragmentation" and is_first:
            self.fragment(choose(10, 15, 2) * MIB)
        elif self.name in ("neighbour", "outside_pytorch") and is_first:
            torch.cuda.empty_cache()
            size = torch.cuda.mem_get_info()[0] - choose(20, 200) * MIB
            if self.name == "neighbour":
                self.neighbour.send(size)
                self.neighbour.recv()
            else:
                allocate_outside_pytorch(size)
        return LENGTH

    def fragment(self, size):
        """Leaves a small tensor in each of many segments, whose rest is too small for an activation."""
        torch.cuda.empty_cache()
        segments = [
            bytes_on_gpu(size + 2 * MIB) for _ in range(torch.cuda.mem_get_info()[0] // (size + 2 * MIB) - 4)
        ]
        count = len(segments)
        del segments
        pairs = [(bytes_on_gpu(size), bytes_on_gpu(MIB + 512)) for _ in range(count)]
        self.kept += [small for _, small in pairs]
        del pairs
        torch.cuda.reset_peak_memory_stats()

    def step(self, model, optimizer, length):
        for _ in range(self.options["accumulate"]):
            tokens = torch.randint(WORDS, (self.options["batch"], length)).cuda()
            with torch.autocast("cuda", torch.bfloat16, enabled="bf16" in self.options):
                logits = model(tokens)
                loss = functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
            if "keeps_logits" not in self.options:
                del logits
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def tracked_step(self, model, optimizer):
        tracker = Tracker(model)
        tracker.track_external(model, optimizer)
        with tracker:
            self.step(model, optimizer, LENGTH)
        self.facts["tracker"] = tracker.most

    def try_too_much(self, model, optimizer):
        """A loop that tries again counts on the failed pass's memory being free at once."""
        gc.disable()
        before = torch.cuda.memory_allocated()
        with contextlib.suppress(torch.OutOfMemoryError):
            self.step(model, optimizer, 32 * LENGTH)
        self.facts.setdefault("left_by_failures", []).append(torch.cuda.memory_allocated() - before)
        gc.enable()

    def evaluate(self, model):
        with torch.set_grad_enabled("with_graph" in self.options):
            for _ in range(1000):
                self.kept.append(model(torch.randint(WORDS, (self.options["batch"], LENGTH)).cuda()))
                # Hugging Face's Trainer joins them as it goes.
                if "joins" in self.options:
                    self.kept = [torch.cat(self.kept)]

    def train(self):
        model = self.make_model()
        optimizer = self.make_optimizer(model)
        for step in range(self.options["steps"]):
            if self.name == "own_history" and step == 2:
                torch.cuda.memory._record_memory_history(stacks="python")
            if self.name == "caught" and step in (2, 5):
                self.try_too_much(model, optimizer)
            if self.name == "caught" and step == self.options.get("fatal"):
                self.step(model, optimizer, 16 * LENGTH)
            if self.name == "evaluation" and step == 3:
                self.evaluate(model.eval())
            if self.name == "slow_leak":
                self.kept.append(torch.zeros(512, 1024, device="cuda"))  # The slow leak.
            self.facts["step"] = step
            if self.name == "tracked" and step == TRACKED_STEP:
                self.facts["peak"] = torch.cuda.max_memory_allocated()
                self.tracked_step(model, optimizer)
            else:
                self.step(model, optimizer, self.plant(step))
        self.facts.setdefault("peak", torch.cuda.max_memory_allocated())
        self.facts["keeps_history"] = torch._C._cuda_isHistoryEnabled()
        if self.name == "own_history":
            torch.cuda.memory._dump_snapshot(str(self.folder / "own.pickle"))
            self.facts["requested_peak"] = torch.cuda.memory_stats()["requested_bytes.all.peak"]

    def run(self):
        exchange = self.folder / f"{self.label}.tmp"
        os.environ.update(TMPDIR=str(exchange), NULL_DEVICE_MEMORY_MIB=str(self.options["mib"]))
        if self.name == "neighbour":
            self.neighbour, far = multiprocessing.Pipe()
            multiprocessing.Process(
                target=neighbour, args=(self.rank, far, self.neighbour), daemon=True
            ).start()
        if "expandable" in self.options:
            torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
        torch.cuda.set_device(self.rank)
        if self.ranks > 1:
            store = dist.FileStore(str(exchange / "store"), self.ranks)
            dist.init_process_group("nccl", store=store, rank=self.rank, world_size=self.ranks)
        try:
            self.train()
        finally:
            self.save()
        torch.cuda.synchronize()


def run_rank(folder, label, rank):
    Job(folder, label, rank).run()


def main():
    torch.set_num_threads(1)
    torch.optim.AdamW([nn.Parameter(torch.ones(1))])  # It imports much, which each child would do again.
    gc.freeze()
    folder = sys.argv[1]
    for label in sys.argv[2:]:
        Path(folder, f"{label}.tmp").mkdir()
        start = functools.partial(multiprocessing.get_context("fork").Process, target=run_rank)
        running = [start(args=(folder, label, rank)) for rank in range(int(label.partition(":")[2] or 1))]
        for rank in running:
            rank.start()
        while running:
            multiprocessing.connection.wait([rank.sentinel for rank in running])
            ended = [rank for rank in running if not rank.is_alive()]
            running = [rank for rank in running if rank not in ended]
            if any(rank.exitcode for rank in ended):
                for rank in running:
                    rank.join(0.2)
                    rank.terminate()


if __name__ == "__main__":
    main()
