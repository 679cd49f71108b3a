"""two_ranks.py [train|hang|links]: two NCCL ranks.

They run on two GPUs or, by passing for two hosts that talk over loopback, on one.
Without a GPU it rehearses on Gloo.
"""

import os
import signal
import sys
import tempfile
import time

import torch
import torch.distributed as dist


def work(rank, store, task):
    os.environ.update(
        RANK=str(rank), WORLD_SIZE="2", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_DEBUG="WARN"
    )
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if torch.cuda.device_count() < 2:
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_NVLS_ENABLE="0")
    device, backend = ("cuda", "nccl") if torch.cuda.is_available() else ("cpu", "gloo")
    if device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=2)
    task(device)
    dist.destroy_process_group()


def communicate(device):
    def halves(size):
        return torch.ones(size // 2, dtype=torch.float16, device=device)

    for _ in range(5):
        total = halves(4 << 20)
        dist.all_reduce(total)
        dist.all_gather_into_tensor(halves(2 << 20), halves(1 << 20))
        pair = [halves(1 << 16), halves(1 << 17)]
        dist.all_reduce_coalesced(pair)
        assert total[0].item() == pair[1][0].item() == 2


def train(device, before_step=lambda step: None):
    layers = torch.compile(torch.nn.Linear(64, 8).to(device), backend="aot_eager")
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(
        torch.randn(32, 64), 8, num_workers=1, multiprocessing_context="fork"
    )
    for step, batch in enumerate(batch for _ in range(3) for batch in loader):
        before_step(step)
        optimizer.zero_grad()
        model(batch.to(device)).square().mean().backward()
        optimizer.step()


def hang(device):
    """Rank 1 stops before step 10, and an alarm ends both."""

    def stop(step):
        if step == 10:
            signal.alarm(8)
            time.sleep(60 * dist.get_rank())

    train(device, stop)


def links(device):
    from ampscope.links import survey

    own = torch.device("cuda", torch.cuda.current_device()) if device == "cuda" else torch.device("cpu")
    survey.run(own, 4 << 20, every_pair=False)


if __name__ == "__main__":
    task = {"train": train, "hang": hang, "links": links}[sys.argv[1]] if sys.argv[1:] else communicate
    with tempfile.TemporaryDirectory() as folder:
        try:
            torch.multiprocessing.spawn(work, args=(f"{folder}/store", task), nprocs=2)
        except torch.multiprocessing.ProcessExitedException as ended:
            if task is not hang or ended.signal_name != "SIGALRM":
                raise
