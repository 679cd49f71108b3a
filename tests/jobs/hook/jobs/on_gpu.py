"""Loops for the null device. Each returns its model, and what it counted itself."""

import ctypes
import gc
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from loops import STEPS, loss_of, network, rank, scaled, sgd, spread, unscaled
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

# Each kernel lasts this long, so the host is many steps ahead.
LAGGING = {"NULL_DEVICE_KERNEL_US": "2000"}
WAITS = ("cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize", "cudaMemcpy", "cudaFree")


def given(loop, hangs=False, **environment):
    """The loop, in a process with these variables."""

    def variant():
        return loop()

    variant.environment, variant.hangs = environment, hangs
    return variant


def device_count_of(name):
    return ctypes.CDLL(None).null_device_count(name.encode())


def ones(count):
    return torch.ones(count, device="cuda")


def unwaiting(model, batches=(None,) * STEPS):
    """Never waits for the device. Step 4 overflows."""
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler("cuda", init_scale=256)
    for step, batch in enumerate(batches):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, batch=batch) * (1e9 if step == 4 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    return {"model": model, "skipped": [4]}


def counting_waits(loop):
    facts = loop()
    return {**facts, "waits": {name: device_count_of(name) for name in (*WAITS, "pageable_copies")}}


def waits_of_ddp():
    return counting_waits(lambda: unwaiting(spread(network())))


def waits_of_bf16():
    return counting_waits(lambda: unscaled(network()))


def narrow_and_clipped():
    model = network().bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(torch.randn(8, 16, device="cuda", dtype=torch.bfloat16)).float().square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return {"model": model, "skipped": []}


def waits_of_narrow_weights():
    return counting_waits(narrow_and_clipped)


def waits_of_a_plain_scaler():
    return counting_waits(lambda: scaled(network()))


lagging = given(waits_of_ddp, **LAGGING)


def epochs(start_method, count):
    loader = DataLoader(
        torch.randn(8 * STEPS // count, 16), 8, num_workers=1, multiprocessing_context=start_method
    )
    # Unlike a plain copy to the device, one from pinned memory does not wait for it.
    batches = (batch.pin_memory().cuda(non_blocking=True) for _ in range(count) for batch in loader)
    return unwaiting(network(), batches)


forked_workers = given(lambda: epochs("fork", 3), **LAGGING)
spawned_workers = given(lambda: epochs("spawn", 1), **LAGGING)


def fork_and_collect():
    """The child frees whatever nothing refers to, and then ends."""
    gc.collect()
    facts = unwaiting(network())
    gc.freeze()
    if (child := os.fork()) == 0:
        gc.collect()
        os._exit(0)
    return {**facts, "child_status": os.waitpid(child, 0)[1]}


forked_child = given(fork_and_collect, **LAGGING)


def leave_work_in_flight():
    unwaiting(network())
    return {"model": nn.Identity()}


exit_in_flight = given(leave_work_in_flight, NULL_DEVICE_KERNEL_US="1000000")


def graphed():
    """The passes are replayed from a graph, and the update runs outside it."""
    model, batch, side = network(), ones(128).view(8, 16), torch.cuda.Stream()
    optimizer = sgd(model, weight_decay=0.1)  # The null device's replays compute no gradients.
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        unscaled(model, optimizer, steps=3)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    optimizer.zero_grad()
    before = device_count_of("kernels")
    with torch.cuda.graph(graph):
        model(batch).square().mean().backward()
    captured = device_count_of("kernels") - before
    for _ in range(STEPS - 3):
        graph.replay()
        optimizer.step()
    return {"model": nn.Identity(), "skipped": [], "captured": captured}


def overflowing(model, layer):
    """Rank 1 alone makes Inf in that layer at step 9."""
    calls = iter(range(STEPS))
    layer.register_forward_hook(
        lambda _, __, out: out * float("inf") if next(calls) == 9 and rank() == 1 else None
    )
    return model


def overflow_under_ddp():
    model = network()
    return scaled(spread(overflowing(model, model[2])), scaler=torch.amp.GradScaler("cuda", init_scale=256))


def overflow_under_fsdp():
    from torch.distributed.fsdp import fully_shard

    model = network()
    return unscaled(fully_shard(overflowing(model, model[2])))


def every_collective(parts=None):
    """Three rounds, after DDP's steps. The sizes tell the operations apart."""
    facts = unscaled(spread(network()), steps=3)
    peer = 1 - rank()
    for _ in range(3):
        total, gathered, shuffled, first = ones(1000), ones(600), ones(500), ones(400) * rank()
        dist.all_reduce(total)
        dist.all_gather_into_tensor(gathered, ones(300) * rank())
        dist.all_to_all_single(shuffled, ones(500) * rank(), parts, parts)
        dist.broadcast(first, 1)
        batch = [
            dist.P2POp(call, ones(count), peer) for count in (10, 20) for call in (dist.isend, dist.irecv)
        ]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
    return {**facts, "sums": [each.sum().item() for each in (total, gathered, shuffled, first)]}


# Without blocking, PyTorch can run an all-to-all only if it is given the parts, as sends and receives.
non_blocking = given(lambda: every_collective([250, 250]), TORCH_NCCL_USE_COMM_NONBLOCKING="1")
newer_nccl = given(every_collective, NULL_DEVICE_NCCL_VERSION="23007")
from_callback = given(every_collective, NULL_DEVICE_NCCL_CALLBACK="1")
copy_engines = given(every_collective, NULL_DEVICE_NCCL_COPY_ENGINES="1")
debug_detail = given(every_collective, TORCH_DISTRIBUTED_DEBUG="DETAIL")


def split_groups():
    pair = dist.new_group([0, 2])
    total = ones(100)
    if rank() != 1:
        dist.all_reduce(total, group=pair)
    return {"model": nn.Identity(), "total": total[0].item()}


def hang_in(call, **environment):
    """Rank 1 stops before its call of step 5, and an alarm ends both once that must count as a hang."""

    def loop():
        model, began = network(), 0
        optimizer = sgd(model)
        for step in range(STEPS):
            if step == 5:
                signal.alarm(5 + round(15 * (time.monotonic() - began)))
            began = time.monotonic()
            optimizer.zero_grad()
            loss = loss_of(model, torch.float32)
            if step == 5 and rank() == 1:
                signal.pause()
            call(ones(64))
            loss.backward()
            optimizer.step()
            loss.item()
        sys.exit("the loop did not hang")

    return given(loop, hangs=True, **environment)


hang_in_allreduce = hang_in(dist.all_reduce)
hang_without_plugin = hang_in(dist.all_reduce, NCCL_PROFILER_PLUGIN="none")
hang_in_recv = hang_in(lambda data: dist.send(data, 0) if rank() == 1 else dist.recv(data, 1))
hang_in_alltoall = hang_in(lambda data: dist.all_to_all_single(torch.empty_like(data), data))
hang_in_broadcast = hang_in(lambda data: dist.broadcast(data, 1), NULL_DEVICE_NCCL_VERSION="23007")


def reduce_unequal_sizes():
    """After the update of step 5, where no range is open."""
    model = network()
    optimizer = sgd(model)
    for step in range(STEPS):
        began = time.monotonic()
        loss_of(model, torch.float32).backward()
        optimizer.step()
        if step == 5:
            signal.alarm(5 + round(15 * (time.monotonic() - began)))
        metric = ones(32 if step == 5 and rank() == 1 else 64)
        dist.all_reduce(metric)
        metric[0].item()
    sys.exit("the loop did not hang")


hang_between_steps = given(reduce_unequal_sizes, hangs=True)


def rest_after_a_collective():
    unscaled(spread(network()), steps=4)
    dist.all_reduce(ones(64))
    signal.alarm(6)
    signal.pause()


killed_while_idle = given(rest_after_a_collective, hangs=True)


def stuck_dataset():
    """Rank 1 never gets the batch of step 5."""

    def batches():
        for step in range(STEPS):
            if step == 5:
                signal.alarm(5 + round(15 * (time.monotonic() - began[-1])))
                if rank() == 1:
                    signal.pause()
            began.append(time.monotonic())
            yield torch.randn(16)

    class Batches(IterableDataset):
        __iter__ = staticmethod(batches)

    began, model = [], spread(network())
    optimizer = sgd(model)
    for batch in DataLoader(Batches()):
        loss = loss_of(model, torch.float32, batch)
        loss.backward()
        optimizer.step()
        loss.item()
    sys.exit("the loop did not hang")


hang_in_dataset = given(stuck_dataset, hangs=True)


def runs_ahead():
    """Rank 1 joins an allreduce only once rank 0 has stopped launching work behind it."""
    store, total = dist.distributed_c10d._get_default_store(), ones(4)
    dist.all_reduce(total)
    torch.cuda.synchronize()
    launched = 0
    if rank() == 1:
        store.wait(["launching"])
        while launched < 1000 or launched != store.add("launched", 0):
            launched = store.add("launched", 0)
            time.sleep(1)
    dist.all_reduce(total)
    store.set("launching", "")
    for _ in range(1500):
        total += 1
        store.add("launched", 1 - rank())
    dist.all_reduce(total)
    return {"model": network(), "launched": launched, "total": total[0].item()}


def with_own_profiler(starts_first=False):
    """Its schedule traces steps 3 and 4, and 8 and 9, each after a step of warm-up. Step 4 overflows."""
    traces = []

    def keep(profiler):
        on_gpu = [each for each in profiler.events() if each.device_type == torch.autograd.DeviceType.CUDA]
        traces.append(sorted(each.name for each in on_gpu))

    if starts_first:
        with torch.profiler.profile(on_trace_ready=keep):
            ones(4).sum().item()
    model = network()
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cuda", init_scale=256)
    schedule = torch.profiler.schedule(wait=2, warmup=1, active=2, repeat=2)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=keep) as profiler:
        for step in range(STEPS + 2):
            optimizer.zero_grad()
            scaler.scale(loss_of(model) * (1e9 if step == 4 else 1)).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            profiler.step()
    return {"model": model, "traces": traces}


def profiled_from_the_start():
    return with_own_profiler(starts_first=True)


profiled_on_newer_cupti = given(with_own_profiler, NULL_DEVICE_CUPTI_VERSION="130300")
