"""A small DDP training job for the manual's worked examples. It runs on CPUs and knows nothing of ampscope.

    python examples/train.py --fault slow-storage

It starts two ranks, which train a byte-level language model in bf16 on the text of the licence. --fault
injects a problem, for ampscope to find.
"""

from __future__ import annotations

import argparse
import datetime
import os
import tempfile
import threading
import time
from pathlib import Path

import torch
import torch._dynamo  # Optimizers import this, which is slow. Doing it before the fork does it once.
import torch.distributed as dist
from torch import nn

TEXT = torch.tensor(list((Path(__file__).resolve().parents[1] / "LICENSE").read_bytes()))
RANKS, BATCH_SIZE, CONTEXT, WIDTH = 2, 128, 32, 32
FAULTY_STEP = 12
FAULTS = {
    "slow-storage": "reading a batch takes 80 ms",
    "nan": f"a batch has a sample that is all padding, at step {FAULTY_STEP}",
    "hang": f"loading a batch blocks for ever, at step {FAULTY_STEP}",
    "crash": f"a batch has a token that is not in the vocabulary, at step {FAULTY_STEP}",
    "unsynced": "every rank calls the model inside DDP, and not DDP",
}


class Batches:
    """Each item is a whole batch: token ids, a mask that is 0 for padding, and the tokens to predict."""

    def __init__(self, steps: int, rank: int, fault: str | None) -> None:
        self.steps, self.rank, self.fault = steps, rank, fault

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        generator = torch.Generator().manual_seed(self.rank * self.steps + step)
        starts = torch.randint(len(TEXT) - CONTEXT, (BATCH_SIZE, 1), generator=generator)
        tokens, mask = TEXT[starts + torch.arange(CONTEXT)], torch.ones(BATCH_SIZE, CONTEXT)
        if self.fault == "slow-storage":
            time.sleep(0.08)
        elif step == FAULTY_STEP and self.fault == "nan":
            mask[0] = 0
        elif step == FAULTY_STEP and self.fault == "hang":
            wait_for_shard()
        elif step == FAULTY_STEP and self.fault == "crash":
            tokens[0, 0] = 999
        return tokens, mask, TEXT[starts[:, 0] + CONTEXT]


def wait_for_shard() -> None:
    """Stands in for a read from a file server that has stopped answering."""
    threading.Event().wait()


class MeanPool(nn.Module):  # type: ignore[misc]
    def forward(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        # 0/0 for a sample that is all padding.
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.pool = MeanPool()
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.head(self.pool(self.mlp(self.embed(tokens) * self.positions), mask))


def train(rank: int, options: argparse.Namespace, store: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    # A hung job ends when a collective times out. Gloo's default of 30 minutes is too long to sit out.
    timeout = datetime.timedelta(seconds=6 if options.fault == "hang" else 120)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    wrapper = nn.parallel.DistributedDataParallel(model)
    model = wrapper.module if options.fault == "unsynced" else wrapper

    batches = Batches(options.steps, rank, options.fault if rank == 1 else None)
    loader = torch.utils.data.DataLoader(batches, batch_size=None, num_workers=options.workers)
    for tokens, mask, targets in loader:
        with torch.autocast("cpu", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(tokens, mask), targets)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    if rank == 0:
        print(f"final loss {loss.item():.2f}", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description="A small training job for the manual's worked examples.")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers for each rank")
    parser.add_argument("--fault", choices=FAULTS, help="; ".join(f"{k}: {v}" for k, v in FAULTS.items()))
    options = parser.parse_args()
    # The ranks meet through a file and talk over loopback, so nothing listens on the network.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (options, f"{folder}/store"), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
