"""Made-up flight recorder dumps and watchdog lines, in the shapes that PyTorch writes."""

import json
import pickle

WRITERS = {
    "pickle": lambda dump: pickle.dumps(dump, 2),
    "newest pickle": lambda dump: pickle.dumps(dump, 5),
    "json": lambda dump: json.dumps(dump).encode(),
}
STATUS = {
    "new": "[PG ID 0 PG GUID 0(default_pg) Rank {rank}]  failure detected by watchdog at work "
    "sequence id: 77 PG status: last enqueued work: 79, last completed work: 76",
    "old": "[PG 0 Rank {rank}] Timeout at NCCL work: 77, last enqueued NCCL work: 79, "
    "last completed NCCL work: 76.",
    "oldest": "Some NCCL operations have failed or timed out.",
}
FORMS = (*STATUS, "gloo")


def dump(rank, last, done, ranks=4, elements=1024, only_active=False):
    """It has called allreduces 1 to `last` of the default group, and completed those up to `done`."""
    entries = [
        {
            "record_id": number,
            "pg_id": 0,
            "process_group": ("0", "default_pg"),
            "collective_seq_id": number,
            "profiling_name": "nccl:all_reduce",
            "input_sizes": [[elements if number > done else 1024]],
            "input_dtypes": ["BFloat16"],
            "state": "completed" if number <= done else "scheduled",
            "retired": number <= done,
            "is_p2p": False,
            "duration_ms": 0.5,
            "frames": [{"name": f"reduce_{rank % 2}", "filename": "/home/train.py", "line": 12}],
        }
        for number in range(done + 1 if only_active else 1, last + 1)
    ]
    return {
        "version": "2.10",
        "pg_config": {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))}},
        "pg_status": {"0": {"last_enqueued_collective": last, "last_completed_collective": done}},
        "entries": entries,
    }


def watchdog_log(ranks, form):
    """These ranks time out in allreduce 77."""
    lines = []
    for rank in ranks:
        if form == "gloo":
            lines.append(
                f"[rank{rank}]: RuntimeError: Timed out waiting 2000ms for recv operation to complete"
            )
            continue
        prefix = ("" if form == "oldest" else f"[rank{rank}]:") + "[E ProcessGroupNCCL.cpp:616] "
        lines.append(
            f"{prefix}[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=77, "
            "OpType=ALLREDUCE, NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600021 milliseconds."
        )
        lines.append(prefix + STATUS[form].format(rank=rank))
    return "\n".join(lines) + "\n"
