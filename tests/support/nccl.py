"""Made-up logs of NCCL and of nccl-tests, in the form of the real ones."""

import importlib.util

from support import ROOT

PORTS = ("mlx5_0", "mlx5_1")


def host_log(host, via="NET/IB/{gpu}/GDRDMA", ports=PORTS, nodes=4, version="2.27.7", more=()):
    """A host with two GPUs, each of which has one edge within the host and one to another."""
    lines = []
    network = via.split("/")[1] if via else "IB" if ports else "Socket"
    for gpu in (0, 1):
        listed = " ".join(f"[{number}]{port}:1/IB" for number, port in enumerate(ports))
        messages = [
            "Bootstrap: Using eth0:192.0.2.1<0>",
            f"NCCL version {version}+cuda12.9",
            f"NET/IB : Using {listed} [RO]; OOB eth0:192.0.2.1<0>" if ports else "NET/IB : No device found.",
            f"Using network {network}",
            *more,
            f"comm 0x5 rank {gpu} nRanks {2 * nodes} nNodes {nodes} localRanks 2 localRank {gpu} MNNVL 0",
            f"ncclCommInitRank comm 0x5 rank {gpu} nranks 8 cudaDev 0 busId {gpu}b000 - Init COMPLETE",
            f"Channel 00/0 : {gpu}[{gpu}] -> {1 - gpu}[{1 - gpu}] via P2P/CUMEM/read",
            *([f"Channel 01/0 : {gpu}[{gpu}] -> 2[0] [send] via {via.format(gpu=gpu)}"] if via else []),
        ]
        lines += [f"{host}:{70 + gpu}:99 [{gpu}] NCCL INFO {message}" for message in messages]
    return "\n".join(lines) + "\n"


def pair_log(one, other, gigabytes_per_s=40.0, ending="ends"):
    """sendrecv_perf between two hosts. It "ends", "dies", or "hangs" before the names of its columns."""
    lines = [
        "# Collective test starting: sendrecv_perf",
        "# nThread 1 nGpus 1 minBytes 1000000000 maxBytes 1000000000 step: 2(factor) warmup iters: 5",
        *(f"#  Rank {n} Group 0 Pid 7 on {host} device 0 [0x07] H100" for n, host in enumerate((one, other))),
    ]
    if ending != "hangs":
        lines.append("#  size  count  type  redop  root" + 2 * "  time  algbw  busbw  #wrong")
    if ending == "dies":
        lines.append(f"{other}: Test NCCL failure common.cu:401 'remote process exited / '")
    if ending == "ends":
        result = f"  {1e6 / gigabytes_per_s:.1f}  {gigabytes_per_s:.2f}  {gigabytes_per_s:.2f}  0"
        lines += ["  1000000000  250000000  float  sum  -1" + 2 * result, "# Out of bounds values : 0 OK"]
    return "\n".join(lines) + "\n"


def load_of_link_test(name):
    """One of its modules, without the rest of its package."""
    spec = importlib.util.spec_from_file_location(name, ROOT / f"tracer/hook/ampscope/links/{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_schedule():
    return load_of_link_test("schedule")


def simulated_survey(hosts, slow_host, noise):
    """The pairs of the link test's rounds as one log, in which a host has half the others' rate."""
    pairs = [pair for pairs in load_schedule().rounds_for(hosts) for pair in pairs]
    return "".join(
        pair_log(
            f"n{one}", f"n{other}", (20 if slow_host in (one, other) else 40) * noise.uniform(0.95, 1.05)
        )
        for one, other in pairs
    )
