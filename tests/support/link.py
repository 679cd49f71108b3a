"""Network namespaces joined by links of known speed."""

import contextlib
import os
import shlex
import shutil
import subprocess
import uuid
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class End:
    namespace: str
    interface: str
    address: str

    @property
    def prefix(self):
        """The words that run a command at this end, with Gloo and NCCL bound to the link."""
        bind = [f"{library}_SOCKET_IFNAME={self.interface}" for library in ("GLOO", "NCCL")]
        return ["ip", "netns", "exec", self.namespace, "env", *bind]


@dataclass(frozen=True)
class Link:
    ends: tuple
    bytes_per_s: float
    burst_kb: int

    def rank(self, rank):
        """The words that run a command as one rank of a job across the link."""
        placement = (
            f"RANK={rank} WORLD_SIZE={len(self.ends)} LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 MASTER_PORT=29500"
        )
        return [*self.ends[rank].prefix, *placement.split(), f"MASTER_ADDR={self.ends[0].address}"]

    @property
    def all_ranks(self):
        """The words that run a command once for each rank, and wait for all."""
        first, *others = (shlex.join(self.rank(rank)) + ' "$@"' for rank in range(len(self.ends)))
        return ["sh", "-c", " & ".join([*others, first]) + " && wait", "sh"]

    def limit_sender(self, rank, mbit):
        """That end sends this slowly to all the others."""
        _limit("change", self.ends[rank].namespace, self.ends[rank].interface, mbit, self.burst_kb)

    def limit_pair(self, one, other, mbit):
        """These two ends get a slow cable of their own, which all between them goes through."""
        pair = self.ends[one], self.ends[other]
        _run(f"ip -n {pair[0].namespace} link add slow type veth peer name slow netns {pair[1].namespace}")
        for end in pair:
            _run(f"ip -n {end.namespace} link set slow up")
        for here, there in (pair, pair[::-1]):
            _run(f"ip -n {here.namespace} route add {there.address}/32 dev slow src {here.address}")
            _limit("add", here.namespace, "slow", mbit, self.burst_kb)


def _limit(action, namespace, interface, mbit, burst_kb):
    shaping = f"tbf rate {mbit}mbit burst {burst_kb}kb latency 50ms"
    _run(f"tc -n {namespace} qdisc {action} dev {interface} root {shaping}")


def _run(command):
    subprocess.run(command.split(), check=True, capture_output=True, text=True)


def _join(ends):
    """Two ends get one cable, and more a switch at the first."""
    first, *others = ends
    here = f"ip -n {first.namespace} link"

    def cable_to(end):
        return f"type veth peer name {end.interface} netns {end.namespace}"

    if len(others) == 1:
        _run(f"{here} add {first.interface} {cable_to(others[0])}")
        return
    _run(f"{here} add switch up type bridge")
    for end in ends:
        _run(f"{here} add to{end.interface} up master switch {cable_to(end)}")


@contextlib.contextmanager
def limited_link(mbit=250, ranks=2, burst_kb=128):
    """Yields a Link of `mbit` Mbit/s each way. Skips the test where namespaces cannot be made."""
    if os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("tc")):
        pytest.skip("a rate-limited link needs root, ip and tc")
    name = f"ampscope-{uuid.uuid4().hex[:8]}"
    ends = tuple(End(f"{name}-{i}", f"link{i}", f"10.77.0.{i + 1}") for i in range(ranks))
    with contextlib.ExitStack() as cleanup:
        try:
            for end in ends:
                _run(f"ip netns add {end.namespace}")
                cleanup.callback(_run, f"ip netns delete {end.namespace}")
            _join(ends)
            for end in ends:
                _run(f"ip -n {end.namespace} address add {end.address}/24 dev {end.interface}")
                _run(f"ip -n {end.namespace} link set lo up")
                _run(f"ip -n {end.namespace} link set {end.interface} up")
                _limit("add", end.namespace, end.interface, mbit, burst_kb)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make a rate-limited link here: {error.stderr.strip()}")
        yield Link(ends, mbit * 1e6 / 8, burst_kb)
