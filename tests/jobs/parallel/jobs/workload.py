"""The model, data and loop that every layout shares."""

import contextlib
import dataclasses
import time
from pathlib import Path

import torch
import torch.distributed as dist
from loops import DEVICE
from shapes import BATCH, BLOCKS, HIDDEN, OUTPUTS, PROFILED_STEPS, STEPS, WIDTH
from torch import nn
from torch.utils.data import DataLoader, Dataset


@dataclasses.dataclass
class Options:
    """What a label says after its layout's name, as in fsdp2+dtype=bf16+late=1+phase=forward:4."""

    traces: Path | None = None
    steps: int = STEPS
    dtype: str = "fp32"
    accumulate: int = 1
    variant: str = ""
    late: int = -1
    phase: str = "forward"
    ms: int = 60
    line: int = 0  # Of FOLDER/advice.json.
    seed: int = 0  # It only tells otherwise equal labels apart.

    @property
    def torch_dtype(self):
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[self.dtype]


class Clock:
    """Counts steps for the profiler, and holds the late rank up once in each."""

    def __init__(self, options):
        self.options, self.due, self.profiler = options, True, None

    def reach(self, phase):
        if self.due and phase == self.options.phase and dist.get_rank() == self.options.late:
            self.due = False
            time.sleep(self.options.ms / 1000)

    def step_ends(self):
        self.due = True
        if self.profiler:
            self.profiler.step()

    @contextlib.contextmanager
    def running(self):
        if folder := self.options.traces:
            folder.mkdir(exist_ok=True)
            kinds = torch.profiler.ProfilerActivity
            self.profiler = torch.profiler.profile(
                activities=[kinds.CPU, kinds.CUDA] if DEVICE == "cuda" else [kinds.CPU],
                schedule=torch.profiler.schedule(wait=1, warmup=1, active=PROFILED_STEPS, repeat=1),
                record_shapes=self.options.variant != "no_shapes",
                on_trace_ready=lambda done: done.export_chrome_trace(f"{folder}/rank{dist.get_rank()}.json"),
            )
        with self.profiler or contextlib.nullcontext():
            yield


class Block(nn.Module):
    def __init__(self, clock):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, HIDDEN, bias=False), nn.Linear(HIDDEN, WIDTH, bias=False)
        self.clock = clock

    def forward(self, x):
        hidden = self.up(x).relu()
        if self.clock.options.late >= 0 and hidden.requires_grad:
            self.clock.reach("forward")
            hidden.register_hook(lambda _: self.clock.reach("backward"))
        return x + self.down(hidden)


class Network(nn.Module):
    def __init__(self, clock):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Linear(WIDTH, WIDTH, bias=False)
        self.blocks = nn.Sequential(*[Block(clock) for _ in range(BLOCKS)])
        self.head = nn.Linear(WIDTH, OUTPUTS, bias=False)
        self.to(DEVICE)

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)))


class Rows(Dataset):
    def __init__(self, clock, seed, replicas=1):
        count = BATCH * clock.options.steps * clock.options.accumulate * replicas
        self.rows = torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(seed))
        self.clock = clock

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.clock.reach("data")
        return self.rows[index]


class Descent(torch.optim.SGD):
    def __init__(self, weights, clock):
        super().__init__(weights, lr=0.01, foreach=False)
        self.register_step_pre_hook(lambda *_: clock.reach("optimizer"))


def loss_of(output, _target=None):
    return output.float().square().mean()


def train(clock, replica, passes, update):
    """`passes` runs a batch forward and backward, and gives its share of the step's loss, if it has one."""
    losses, shares = [], []
    with clock.running():
        for batch in DataLoader(Rows(clock, replica), batch_size=BATCH):
            shares.append(passes(batch.to(DEVICE)))
            if len(shares) == clock.options.accumulate:
                update()
                losses.append(None if shares[0] is None else sum(shares).detach())
                shares = []
                clock.step_ends()
    return [None if loss is None else loss.item() for loss in losses]


def updater(model, clock):
    optimizer = Descent(model.parameters(), clock)

    def update():
        if clock.options.variant == "clip":
            clip = getattr(model, "clip_grad_norm_", None)
            clip(1.0) if clip else nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=False)
        optimizer.step()
        optimizer.zero_grad()

    return update


class Shards:
    """This rank's part of the weights, in the form that a loop returns its model."""

    def __init__(self, weights):
        self.weights = [getattr(weight, "ds_tensor", weight).detach() for weight in weights]

    def state_dict(self):
        return dict(enumerate(self.weights))


def train_plainly(model, clock, replica):
    def passes(batch):
        loss = loss_of(model(batch)) / clock.options.accumulate
        loss.backward()
        return loss

    losses = train(clock, replica, passes, updater(model, clock))
    return {"model": Shards(model.parameters()), "losses": losses}
