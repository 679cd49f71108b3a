"""Two NCCL ranks, on two GPUs or, by passing for two hosts that talk over loopback, on one.

Without a GPU it rehearses on Gloo.
"""

import os
import tempfile

import torch
import torch.distributed as dist


def work(rank, store):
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

    def halves(size):
        return torch.ones(size // 2, dtype=torch.float16, device=device)

    for _ in range(5):
        total = halves(4 << 20)
        dist.all_reduce(total)
        dist.all_gather_into_tensor(halves(2 << 20), halves(1 << 20))
        pair = [halves(1 << 16), halves(1 << 17)]
        dist.all_reduce_coalesced(pair)
        assert total[0].item() == pair[1][0].item() == 2
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, args=(f"{folder}/store",), nprocs=2)
