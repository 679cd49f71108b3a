"""NCCL's own log, alone and within a job's output."""

import pytest
from support import ampscope, foreign, logs, quality, report
from support.nccl import PORTS, host_log

HOSTS = ("a", "b", "c", "d")
TCP = {"via": "NET/Socket/0"}
DISABLED = "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"
OFI = {"via": "NET/AWS Libfabric/0", "ports": ()}
OFI_TCP = "NET/OFI Selected provider is tcp, fabric is 192.0.2.0/24 (found 1 nics)"
OFI_EFA = "NET/OFI Selected Provider is efa (found 4 nics)"
OFI_DISABLED = "NET/AWS Libfabric : GPU Direct RDMA Disabled for HCA 0 'hsn0'"
SLINGSHOT = "Bootstrap: Using hsn0:192.0.2.1<0>"


@pytest.fixture
def report_on(tmp_path):
    def of_text(text):
        (tmp_path / "job.log").write_text(text)
        return report(tmp_path / "job.log")

    return of_text


def cluster(odd=(), **everywhere):
    """Host c also has the options in `odd`."""
    return "".join(host_log(host, **{**everywhere, **dict(odd if host == "c" else ())}) for host in HOSTS)


def gist(result):
    return [
        (each["id"], each["cause"], each["severity"], "".join(each["hosts"])) for each in result["findings"]
    ]


def edges(result):
    return {each["via"]: (each["count"], each["hosts"]) for each in result["nccl_edges"]}


@pytest.mark.parametrize("prefix", ["", "3: ", "[default0]:", "2025-03-10T09:00:20Z [2025-03-10 09:00:20] "])
def test_a_healthy_log_has_its_edges_and_ports_and_no_finding(report_on, prefix):
    result = report_on("".join(prefix + line for line in cluster().splitlines(keepends=True)))
    assert edges(result) == {"P2P/CUMEM/read": (8, list(HOSTS)), "NET/IB/GDRDMA": (8, list(HOSTS))}
    assert {(each["version"], each["used_ports"]) for each in result["nccl_hosts"]} == {
        ("2.27.7", "mlx5_0:1, mlx5_1:1")
    }
    assert not result["findings"] and not result["data_quality"]


@pytest.mark.parametrize(
    ("text", "cause", "severity", "hosts"),
    [
        (cluster(**TCP), "sockets", "warning", "abcd"),
        (cluster({**TCP, "ports": ()}), "sockets", "warning", "c"),
        (
            cluster(**TCP, ports=(), more=["NET/Socket : Using [0]ib0:192.0.2.1<0>"]),
            "sockets",
            "warning",
            "abcd",
        ),
        (cluster(via="", ports=()), "sockets", "info", "abcd"),
        (cluster(**OFI, more=[OFI_TCP]), "sockets", "info", "abcd"),
        (cluster(**OFI, more=[OFI_TCP, SLINGSHOT, OFI_DISABLED]), "sockets", "warning", "abcd"),
        (cluster(**TCP, ports=(), more=[OFI_EFA]), "sockets", "warning", "abcd"),
        (
            cluster({**OFI, "more": [OFI_TCP]}, via="NET/AWS Libfabric/0/GDRDMA", ports=(), more=[OFI_EFA]),
            "sockets",
            "warning",
            "c",
        ),
        (cluster(OFI, via="NET/AWS Libfabric/0/GDRDMA", ports=()), "no_gpu_direct", "warning", "c"),
        (cluster(via="NET/NCCL RDMA Plugin v9/{gpu}"), "no_gpu_direct", "info", "abcd"),
        (cluster({"via": "NET/IB/{gpu}"}), "no_gpu_direct", "warning", "c"),
        (cluster(via="NET/IB/{gpu}", more=[DISABLED]), "no_gpu_direct", "warning", "abcd"),
        (cluster(via="NET/IB/{gpu}"), "no_gpu_direct", "info", "abcd"),
        (foreign.nccl_tests() + host_log("a", "", nodes=1, more=[DISABLED]), "no_gpu_direct", "info", "a"),
        (cluster(via="NET/IB/1/GDRDMA"), "unused_ports", "info", "abcd"),
        (cluster({"ports": PORTS[:1], "via": "NET/IB/0/GDRDMA"}), "unused_ports", "warning", "c"),
        (cluster({"version": "2.21.5"}), "settings_differ", "warning", "c"),
        (
            cluster(
                {"more": ["NCCL_ALGO set by environment to Tree"]},
                more=["NCCL_ALGO set by environment to Ring"],
            ),
            "settings_differ",
            "warning",
            "c",
        ),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_each_fault_is_named_with_its_hosts(report_on, text, cause, severity, hosts):
    assert gist(report_on(text)) == [("network_setup", cause, severity, hosts)]


@pytest.mark.parametrize(
    "text",
    [
        host_log("a", "", ports=(), nodes=1, more=["NET/Socket : GPU Direct RDMA Disabled for HCA 0 'eth0'"]),
        host_log("a", **TCP, nodes=1),
        cluster(ports=(*PORTS, "mlx5_storage")),
        cluster(via="NET/IB/2/GDRDMA"),
        cluster(**OFI, more=[OFI_EFA]),
        cluster(more=[OFI_TCP]),
        cluster({"more": ["NCCL_ALGO set by environment to Tree"]}),
        "".join(host_log(host, more=[f"NCCL_SOCKET_IFNAME set by environment to {host}0"]) for host in HOSTS),
    ],
    ids=[
        "one node",
        "tcp within it",
        "spare port",
        "joined ports",
        "plugin",
        "plugin not chosen",
        "read on one host",
        "own names",
    ],
)
def test_what_is_no_fault_has_no_finding(report_on, text):
    assert not gist(report_on(text))


def test_the_forms_of_other_releases(report_on):
    messages = [
        "NET/IB : Using [0]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE} [1]mlx5_2:1:0:3/IB [RO]; OOB e:1",
        "Ring 00 : 3 -> 4 [send] via NET/IB/0",
        "Channel 00 : 31[cb000] -> 0[7000] [receive] via NET/IB/0",
        "Channel 02/1 : 0[0] -> 9[1] [send] via NET/IB/0(1)/GDRDMA(PCI)/Shared",
        "Channel 00 : 0[1a000] -> 1[1c000] via direct shared memory",
        "Channel 00 : 0[0] -> 1[1] via SHM/direct/direct",
        "Channel 00/0 : 0[0] -> 1[1] via P2P/direct pointer/read",
        "CollNet 00/0 : 3 [send] via COLLNET/SHARP/0/GDRDMA",
        "Channel 00/02 :    0   1   2   3",
    ]
    result = report_on("".join(f"a:1:2 [0] NCCL INFO {message}\n" for message in messages))
    counts = {via: count for via, (count, _) in edges(result).items()}
    once = ["NET/IB/GDRDMA", "SHM", "SHM/direct/direct", "P2P/direct pointer/read", "COLLNET/SHARP/GDRDMA"]
    assert counts == {"NET/IB": 2, **dict.fromkeys(once, 1)}
    [host] = result["nccl_hosts"]
    assert (host["used_ports"], host["unused_ports"]) == ("mlx5_0:1, mlx5_1:1", "mlx5_2:1")


def test_lines_that_run_into_each_other_keep_their_host(report_on):
    edge = "a:70:99 [0] NCCL INFO Channel 05/0 : 0[0] -> 1[1] via P2P/IPC"
    result = report_on(host_log("a") + f"  1024  256  float  sum  -1{edge}\nloading {edge} {edge}\n")
    assert edges(result)["P2P/IPC"] == (3, ["a"])


def test_a_file_with_a_benchmark_and_training_counts_each_edge_once(report_on):
    result = report_on(cluster() + foreign.nccl_tests() + logs.text_of(logs.megatron(logs.rows())))
    assert result["step_count"] and result["bandwidth"] and edges(result)["NET/IB/GDRDMA"][0] == 8


def test_a_database_gives_the_logs_report_and_holds_no_credential(tmp_path):
    secrets = ["NCCL_AUTH_KEY set by environment to s3cr3t", "NCCL_X set by environment to a://me:s3cr3t@b"]
    for host in HOSTS:
        (tmp_path / f"{host}.log").write_text(host_log(host, **TCP, more=secrets))
    direct = report(tmp_path)
    ampscope("import", tmp_path, "-o", tmp_path / "run.db")
    stored = report(tmp_path / "run.db")
    assert gist(stored) == gist(direct) and stored["nccl_hosts"] == direct["nccl_hosts"]
    assert b"s3cr3t" not in (tmp_path / "run.db").read_bytes()
    assert "nccl_lines_left_out" not in quality(stored)
    assert (
        "NET/Socket" in ampscope("report", tmp_path / "run.db", "--fail-on", "network_setup", expect=1).stdout
    )
