"""Small made-up inputs in other tools' formats, whose right answers follow from how they are built."""

import contextlib
import json
import sqlite3
import struct

from support import ampscope

ALLREDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
GEMM = "ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_nn"
MIB = 1 << 20


def host(name, start, duration, category="user_annotation", **arguments):
    place = {"pid": 100, "tid": 100, "ts": start, "dur": duration}
    return {"ph": "X", "cat": category, "name": name, **place, "args": arguments}


def kernel(name, start, duration, stream=7, **arguments):
    place = {"pid": 0, "tid": stream, "ts": start, "dur": duration}
    return {
        "ph": "X",
        "cat": "kernel",
        "name": name,
        **place,
        "args": {"device": 0, "stream": stream, **arguments},
    }


def training(steps=3, marker="ProfilerStep#{}", comm=ALLREDUCE):
    """Each 1000 us step has 400 us of compute and a 1 MiB allreduce of 300 us, which overlap by 100 us."""
    sizes = {"Collective name": "allreduce", "In msg nelems": MIB // 4, "Out msg nelems": MIB // 4}
    described = {**sizes, "Group size": 2, "dtype": "Float"} if comm == ALLREDUCE else {}
    events = []
    for step in range(steps):
        at, first = 1000 * (step + 1), 2 * step + 1
        events += [host(marker.format(step), at, 1000)] if marker else []
        events += [
            host("aten::mm", at + 5, 20, "cpu_op"),
            host("cudaLaunchKernel", at + 10, 5, "cuda_runtime", correlation=first),
            host("cudaLaunchKernel", at + 30, 5, "cuda_runtime", correlation=first + 1),
            host("Optimizer.step#SGD.step", at + 900, 50),
            kernel(GEMM, at + 100, 400, correlation=first),
            kernel(comm, at + 400, 300, stream=20, correlation=first + 1, **described),
        ]
    return events


def kineto(events, rank=0, world=1, indent=2):
    """A trace's bytes. As in PyTorch's own, the base time follows the events."""
    info = {} if rank is None else {"distributedInfo": {"backend": "nccl", "rank": rank, "world_size": world}}
    trace = {"schemaVersion": 1, **info, "traceEvents": events, "baseTimeNanoseconds": 1_700_000_000 * 10**9}
    return json.dumps(trace, indent=indent).encode()


def apex(scale, scaler=0):
    return f"Gradient overflow.  Skipping step, loss scaler {scaler} reducing loss scale to {float(scale)}\n"


def megatron(step, scale, skipped, nan=0):
    return (
        f" iteration {step:8}/  100000 | lm loss: 6.5E+00 | loss scale: {scale:.1f} | grad norm: 1.0 |"
        f" number of skipped iterations: {skipped:3} | number of nan iterations: {nan:3} |\n"
    )


def nccl_tests(rows=((MIB, 150.0), (4 * MIB, 450.0)), groups=(0, 0), program="all_reduce_perf"):
    """Rows are bytes and microseconds, and `groups` has each rank's group."""
    size = groups.count(groups[0])
    lines = [f"# Collective test starting: {program}", "# nThread 1 nGpus 1 minBytes 8", "# Using devices"]
    lines += [
        f"#  Rank {rank:2} Group {group:2} Pid 7 on node device 0 [0x07] A100"
        for rank, group in enumerate(groups)
    ]
    lines += ["#  size  count  type  redop  root" + 2 * "  time  algbw  busbw  #wrong"]
    for count, time in rows:
        rate = count / time / 1000
        result = f"  {time:.2f}  {rate:.2f}  {rate * 2 * (size - 1) / size:.2f}  0"
        lines += [f"  {count}  {count // 4}  float  sum  -1" + 2 * result]
    return "\n".join(lines) + "\n"


def write_database(path, tables):
    """`tables` maps "NAME(columns)" to rows."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for table, rows in tables.items():
            database.execute(f"CREATE TABLE {table}")
            database.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)
    return path


def imported(path, query):
    """The rows that a query finds in the database that `import` makes of a file."""
    ampscope("import", "--force", path, "-o", f"{path}.db")
    with contextlib.closing(sqlite3.connect(f"{path}.db")) as database:
        return database.execute(query).fetchall()


def nsys_blob(*payloads):
    """From pairs of a schema and its bytes, as nsys 2026.1 exports them."""
    head, body = struct.pack("<Q", len(payloads)), b""
    for schema, payload in payloads:
        head += struct.pack("<3Q", schema, len(payload), 8 + 24 * len(payloads) + len(body))
        body += payload
    return head + body


def nsys_tables(pids=(10, 11), origin=0):
    """The job of `training`, one process on each device, with NCCL's payloads."""
    kernels, calls, ranges = [], [], []
    for device, pid in enumerate(pids):
        process, thread = pid << 24, pid << 24 | pid
        communicator = nsys_blob((1, struct.pack("<Qi", 77, len(pids))))
        ranges += [(origin, None, 75, "NCCL", thread, 1, None)]
        ranges += [(origin + 1, origin + 9, 59, "ncclCommInitRank", thread, 1, communicator)]
        message = nsys_blob((9, b"other"), (2, struct.pack("<QQ", 77, MIB)))
        for step in range(3):
            at, first = origin + 1_000_000 * (step + 1), 2 * step + 1
            ranges += [(at, at + 1_000_000, 59, f"ProfilerStep#{step}", thread, 0, None)]
            ranges += [(at + 20_000, at + 40_000, 59, "ncclAllReduce", thread, 1, message)]
            calls += [
                (at + 10_000, at + 15_000, thread, first, 3),
                (at + 30_000, at + 35_000, thread, first + 1, 3),
            ]
            kernels += [(at + 100_000, at + 500_000, device, 7, first, process, 1)]
            kernels += [(at + 400_000, at + 700_000, device, 20, first + 1, process, 2)]
    entries = [(1, 1, 0, 18, "NCCL communicator ID", None), (1, 1, 1, 5, "No. of ranks", 8)]
    entries += [(1, 2, 0, 18, "NCCL communicator ID", None), (1, 2, 1, 22, "Message size [bytes]", 8)]
    columns = "start, end, deviceId, streamId, correlationId, globalPid, demangledName"
    return {
        "StringIds(id, value)": [(1, GEMM), (2, ALLREDUCE), (3, "cudaLaunchKernel_v7000")],
        f"CUPTI_ACTIVITY_KIND_KERNEL({columns})": kernels,
        "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId)": calls,
        "NVTX_EVENTS(start, end, eventType, text, globalTid, domainId, binaryData)": ranges,
        "NVTX_PAYLOAD_SCHEMA_ENTRIES(domainId, schemaId, idx, type, name, offset)": entries,
        "TARGET_INFO_SESSION_START_TIME(utcEpochNs)": [(1_700_000_000 * 10**9,)],
    }


def nvprof_tables():
    """The job of `training`, with its steps as markers named "iteration N"."""
    strings = [(1, "_Z12volta_sgemm1Pf"), (2, "_Z23ncclAllReduceKernel_sum8ncclColl")]
    kernels, calls, markers = [], [], []
    thread = struct.pack("<IQ", 10, 2**40 + 2**31 + 5)
    for step in range(3):
        at, first = 10**18 + 1_000_000 * step, 2 * step + 1
        strings += [(10 + step, f"iteration {step}")]
        markers += [(2, at, step, thread, 10 + step, 0), (4, at + 1_000_000, step, thread, 0, 0)]
        calls += [
            (211, at + 10_000 * n, at + 10_000 * n + 5000, 10, 5 - 2**31, first + n - 1) for n in (1, 2)
        ]
        kernels += [
            (at + 100_000, at + 500_000, 0, 7, first, 1),
            (at + 400_000, at + 700_000, 0, 20, first + 1, 2),
        ]
    return {
        "StringTable(_id_, value)": strings,
        "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL(start, end, deviceId, streamId, correlationId, name)": kernels,
        "CUPTI_ACTIVITY_KIND_RUNTIME(cbid, start, end, processId, threadId, correlationId)": calls,
        "CUPTI_ACTIVITY_KIND_MARKER(flags, timestamp, id, objectId, name, domain)": markers,
    }


def lane_figures(result):
    keys = ["kernels", "compute_ns", "comm_ns", "overlapped_ns"]
    return [tuple(lane[key] for key in keys) for lane in result["lanes"]]


def training_figures(steps=3):
    return (2 * steps, 400_000 * steps, 300_000 * steps, 100_000 * steps)
