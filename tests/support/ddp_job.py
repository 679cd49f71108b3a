"""An ordinary DDP script, which knows nothing of ampscope. It takes the trainer's names for its options."""

import argparse
import contextlib
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

COMPRESSION = {"fp16": default_hooks.fp16_compress_hook, "bf16": default_hooks.bf16_compress_hook}


def encoder(width, layers):
    blocks = [nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True) for _ in range(layers)]
    return nn.Sequential(*blocks), (32, width)


def convnet(width, layers):
    """As in real ones, the weights are mostly in the last layers and the work in the first."""
    blocks, channels = [], 3
    for layer in range(layers):
        blocks += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)]
        blocks += [nn.ReLU(), nn.MaxPool2d(2)]
        channels, width = width, width * (2 if layer < 3 else 1)
    return nn.Sequential(*blocks), (3, 32, 32)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", choices=["encoder", "convnet"], required=True)
    for name, default in {"hidden": 64, "layers": 2, "batch-size": 8, "steps": 20, "accumulate": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--bucket-size", type=int, help="bytes")
    parser.add_argument("--comm-dtype", choices=["fp32", *COMPRESSION], default="fp32")
    parser.add_argument("--late-ms", type=float, default=0, help="how late the last rank is")
    parser.add_argument("--find-unused", action="store_true")
    parser.add_argument("--store", help="a file to meet in, as one of two ranks")

    options = parser.parse_args()

    torch.set_num_threads(1)
    meeting = (
        {"store": dist.FileStore(options.store, 2), "rank": int(os.environ["RANK"]), "world_size": 2}
        if options.store
        else {}
    )
    dist.init_process_group("gloo", **meeting)
    network, shape = {"encoder": encoder, "convnet": convnet}[options.model](options.hidden, options.layers)
    model = nn.parallel.DistributedDataParallel(
        network,
        find_unused_parameters=options.find_unused,
        **({"bucket_cap_mb": options.bucket_size / 2**20} if options.bucket_size else {}),
    )
    if options.comm_dtype in COMPRESSION:
        model.register_comm_hook(None, COMPRESSION[options.comm_dtype])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    batch = torch.randn(options.batch_size, *shape)
    for _ in range(options.steps):
        if dist.get_rank() == dist.get_world_size() - 1:
            time.sleep(options.late_ms / 1000)
        for left in reversed(range(options.accumulate)):
            with model.no_sync() if left else contextlib.nullcontext():
                model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
