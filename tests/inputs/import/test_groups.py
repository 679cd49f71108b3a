"""Process groups and peers, in the forms that torch/csrc/profiler/util.cpp and NCCL write them."""

import json
import struct

import pytest
from support.foreign import host, imported, kernel, kineto, nsys_blob, nsys_tables, write_database

FIRST_29 = ", ".join(str(3 + 8 * index) for index in range(29))


def described(name, size, ranks, operation="allreduce", **more):
    return {
        "Collective name": operation,
        "Group size": size,
        "Process Group Name": name,
        "Process Group Ranks": ranks,
        **{key.replace("_", " "): value for key, value in more.items()},
    }


def call(arguments, at=100):
    return host("record_param_comms", at, 10, "cpu_op", **arguments)


@pytest.mark.parametrize(
    ("size", "ranks", "start", "stride", "members"),
    [
        (3, "[0, 2, 7]", 0, None, "0-2/2,7"),
        (2, [5, 1], 5, None, "5,1"),
        (64, f"[{FIRST_29}, 235, ...]", 3, 8, "3-507/8"),
        (64, f"[{FIRST_29}, ..., 507]", 3, 8, "3-507/8"),
        (2, [5.0, "1"], 5, None, "5,1"),
        (4, "[]", 0, 1, "0-3"),
        (1, "[]", 6, None, "6"),
        # Without a stride the rest cannot be known, and a stride that the list belies is not believed.
        (64, f"[{FIRST_29}, ..., 507]", 3, None, None),
        (64, f"[{FIRST_29}, ..., 508]", 3, 8, None),
        (64, f"[{FIRST_29}, 235, ...]", 0, 1, None),
        (2, "[0, -1]", 0, None, None),
        (2**40, "[]", 0, 2**40, None),
    ],
)
def test_a_groups_members(save, size, ranks, start, stride, members):
    more = {"Global_rank_start": start} | ({"Global_rank_stride": stride} if stride else {})
    arguments = described("7", size, ranks, Process_Group_Description="mesh_tp", **more)
    path = save(kineto([call(arguments, 100), call(arguments, 200)]))
    assert imported(path, "SELECT name, description, members FROM group_records") == [
        ("7", "mesh_tp", members)
    ]


@pytest.mark.parametrize("header_is_last", [False, True])
def test_the_header_gives_groups_and_a_peer_is_a_rank_within_its_group(save, header_is_last):
    uneven = [*range(0, 80, 2), 81]
    groups = [
        {"pg_name": "0", "pg_desc": "default_pg", "pg_size": 128, "ranks": []},
        {"pg_name": "1", "pg_desc": "undefined", "pg_size": 41, "ranks": uneven},
    ]
    cut = f"[{', '.join(map(str, uneven[:29]))}, ..., 81]"
    send = described("1", 41, cut, "send", Dst_Rank=81)
    events = [
        call(send),
        kernel("ncclDevKernel_SendRecv", 150, 10, correlation=1, **send),
        call(described("1", 41, cut, "recv", Src_Rank=6), 200),
        call(described("2", 41, cut, "recv", Src_Rank=76, Rank=38), 300),
        call(described("2", 41, cut, "recv", Src_Rank=76), 400),
        call(described("1", 41, cut, Rank=2), 500),
    ]
    parts = [
        ("distributedInfo", {"rank": 4, "world_size": 128, "pg_config": groups}),
        ("traceEvents", events),
    ]
    path = save(json.dumps(dict(reversed(parts) if header_is_last else parts)))
    assert imported(path, "SELECT name, description, members FROM group_records") == [
        ("0", "default_pg", "0-127"),
        ("1", None, "0-78/2,81"),
        ("2", None, None),
    ]
    peers = imported(path, "SELECT peer FROM collective_call_records ORDER BY start_ns")
    assert [peer for (peer,) in peers] == [40, 40, 3, 38, None, None]


def test_nsys_gives_the_peer_of_nccls_payload(tmp_path):
    tables = nsys_tables(pids=[10])
    rows = {name.partition("(")[0]: each for name, each in tables.items()}
    fields = [(18, "NCCL communicator ID", None), (22, "Message size [bytes]", 8), (5, "Peer rank", 16)]
    rows["NVTX_PAYLOAD_SCHEMA_ENTRIES"] += [(1, 3, index, *field) for index, field in enumerate(fields)]
    for at, function, peer in [(100, "ncclSend", 3), (200, "ncclRecv", 0)]:
        payload = nsys_blob((3, struct.pack("<QQi", 77, 64, peer)))
        rows["NVTX_EVENTS"].append((at, at + 50, 59, function, 10 << 24 | 10, 1, payload))
    path = write_database(tmp_path / "run.sqlite", tables)
    assert imported(path, "SELECT DISTINCT op, peer FROM collective_call_records ORDER BY 1") == [
        ("allreduce", None),
        ("recv", 0),
        ("send", 3),
    ]
