"""The process of bench_hook.py: hook_job.py CASE gloo|nccl|idle RANKS

For each line `SIZE STEPS` of input, it runs those steps and prints the seconds that each took. After
`SIZE STEPS LIBRARY`, that library's `begin` and `end` are called around each step, and `rest` after the
last. A line that is the name of a tool switches to it: `record`, `torch.profiler`, or anything else for none.
At the end of its input it prints a digest of the weights.
"""

import contextlib
import ctypes
import hashlib
import os
import sys
import tempfile
import time
import types

import hook_cases
import torch
import torch.distributed as dist

NO_COUNTER = types.SimpleNamespace(begin=int, end=int, rest=int)


def fork_second_rank():
    """Returns this process's rank and its lines. Rank 1 gets each line that rank 0 reads."""
    theirs, ours = os.pipe()
    rank = int(os.fork() == 0)
    os.close(ours if rank else theirs)
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[-rank]})

    def passed_on():
        with open(ours, "w") as pipe:
            for line in sys.stdin:
                print(line, end="", file=pipe, flush=True)
                yield line
        os.wait()

    return rank, open(theirs) if rank else passed_on()


def join_idle_group():
    """PyTorch's fake backend sends nothing. Under a name like NCCL's, the hook treats its calls as NCCL's."""
    from torch.testing._internal.distributed import fake_pg

    dist.Backend.register_backend("idle_nccl", fake_pg._create_fake_pg, extended_api=True, devices=["cuda"])
    os.environ.update(RANK="1", LOCAL_RANK="0", WORLD_SIZE="2")
    dist.init_process_group("idle_nccl", store=dist.HashStore(), rank=1, world_size=2)
    return sys.stdin, True


def join_real_group(backend, ranks):
    """Returns the process's lines, and whether it answers them."""
    store = tempfile.NamedTemporaryFile(delete=False).name  # noqa: SIM115
    rank, orders = fork_second_rank() if ranks == 2 else (0, sys.stdin)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group(backend, init_method=f"file://{store}", rank=rank, world_size=ranks)
    return orders, rank == 0


def switch_to(tool, model, stack):
    stack.close()
    if tool == "torch.profiler":
        stack.enter_context(torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]))
    if "ampscope" not in sys.modules:
        return
    native = sys.modules["ampscope.core.native"]
    native.suspend_probes(tool != "record")
    # The next hooked step starts the samples again.
    native.sample_stacks_in_step(False, False)
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        group = model.process_group
        model.relay = sys.modules["ampscope.comm.ddp"]._relay_of(group) if tool == "record" else group
        model.reducer._update_process_group(model.relay)


def digest_of(model):
    digest = hashlib.sha256()
    for weight in model.parameters():
        digest.update(getattr(weight, "_local_tensor", weight).detach().cpu().numpy().tobytes())
    return digest.hexdigest()


def main():
    # Frameworks print too.
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    torch.set_num_threads(1)
    case, backend, ranks = sys.argv[1:4]
    orders, answers = join_idle_group() if backend == "idle" else join_real_group(backend, int(ranks))
    torch.manual_seed(0)
    model, step = getattr(hook_cases, case)()
    output = pipe if answers else sys.stderr
    with contextlib.ExitStack() as stack:
        for line in orders:
            if not line[0].isdigit():
                switch_to(line.strip(), model, stack)
                continue
            size, steps, *library = line.split()
            counter, seconds = ctypes.PyDLL(library[0]) if library else NO_COUNTER, []
            for _ in range(int(steps)):
                counter.begin()
                start = time.perf_counter()
                step(int(size))
                seconds.append(time.perf_counter() - start)
                counter.end()
            counter.rest()
            print(*seconds, file=output, flush=True)
        print(digest_of(model), file=output, flush=True)
        # The profiler would now take minutes over its events.
        os._exit(0)


if __name__ == "__main__":
    main()
