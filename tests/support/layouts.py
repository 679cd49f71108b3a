"""Runs the jobs of tests/jobs/parallel/jobs, and works out from the model's shapes what each must send."""

import collections
import functools
import os
import runpy
import types

import pytest

from support import ROOT, TORCH_PYTHON, ampscope, run
from support.hook import Launch, rows

JOBS = ROOT / "tests" / "jobs" / "parallel" / "jobs"
SHAPES = types.SimpleNamespace(**runpy.run_path(JOBS / "shapes.py"))
BLOCK = 2 * SHAPES.WIDTH * SHAPES.HIDDEN
STEM, HEAD = SHAPES.WIDTH * SHAPES.WIDTH, SHAPES.WIDTH * SHAPES.OUTPUTS
WEIGHTS = STEM + SHAPES.BLOCKS * BLOCK + HEAD
UNITS = {"(root)", *(f"blocks.{index}" for index in range(SHAPES.BLOCKS))}
SCHEDULES = {
    "gpipe": "ScheduleGPipe",
    "one_f_one_b": "Schedule1F1B",
    "interleaved": "ScheduleInterleaved1F1B",
    "zero_bubble": "ScheduleInterleavedZeroBubble",
}
LAYOUTS = ("fsdp2", "fsdp1", "hsdp", "tensor", "fsdp_tensor", "gpipe", "one_f_one_b")
LAYOUTS += ("zero1", "zero2", "zero3", "trainer")
_ON_FOUR = {"cpu": ("fsdp1", "tensor", "one_f_one_b", "zero2"), "cuda": ("fsdp2", "gpipe")}


def labels_on(device):
    """A mesh of two dimensions needs four ranks."""
    if os.environ.get("AMPSCOPE_ALL_LAYOUTS"):
        return [f"{layout}:{ranks}" for layout in LAYOUTS for ranks in (2, 4)]
    return [f"{name}:{4 if name in ('hsdp', 'fsdp_tensor', *_ON_FOUR[device]) else 2}" for name in LAYOUTS]


def parts_of(label):
    return label.partition(":")[0].partition("+")[0], int(label.partition(":")[2])


@functools.cache
def _installed(package):
    script = f"import importlib.util as u; print(u.find_spec({package!r}) is not None)"
    return run(TORCH_PYTHON, "-c", script).stdout.strip() == "True"


class Layouts(Launch):
    script = JOBS / "layouts.py"

    def __init__(self, folder, labels, device, recorded=True):
        """What is not recorded runs under torch.profiler."""
        if not (_installed("deepspeed") and _installed("transformers")):
            pytest.skip("needs requirements-frameworks.txt")
        if not recorded:
            (folder / "traces").mkdir()
        self.recorded = recorded
        super().__init__(folder, labels, () if recorded else None, device)

    def database(self, label):
        path = self.folder / f"{label}.db"
        if not self.recorded and not path.exists() and self.facts(label):
            ampscope("import", self.folder / "traces" / label, "-o", path)
        return super().database(label)

    def settings(self, label):
        """Each rank's last word."""
        query = "SELECT process_id, key, value FROM setting_records WHERE scope = 'config' ORDER BY id"
        by_process = collections.defaultdict(dict)
        for process, key, value in rows(self.database(label), query):
            by_process[process][key] = value
        assert len(by_process) == parts_of(label)[1]
        return list(by_process.values())

    def calls(self, label):
        """The collectives that the hook or the profiler saw on the host, in order. `step` may be None."""
        query = """
            SELECT p.claimed_rank, op, purpose, u.text, bytes, g.text, sequence, ranks, peer,
              c.open, start_ns, end_ns,
              (SELECT coalesce(r.value, substr(n.text, 14))
               FROM range_records r JOIN strings n ON n.id = r.name_id
               WHERE r.process_id = p.id AND (n.text = 'step' OR n.text LIKE 'ProfilerStep#%')
                 AND c.start_ns BETWEEN r.start_ns AND r.end_ns)
            FROM collective_call_records c JOIN processes p ON p.id = c.process_id
              LEFT JOIN strings u ON u.id = unit_id LEFT JOIN strings g ON g.id = group_id
            WHERE witness IN ('annotation', 'host_op') ORDER BY 1, start_ns"""
        return [Call(*row[:-1], None if row[-1] is None else int(row[-1])) for row in self.rows(label, query)]


Call = collections.namedtuple(
    "Call", "rank op purpose unit bytes group sequence ranks peer open start end step"
)


def traffic(label, rank):
    """The bytes of one step, by purpose and operation."""
    layout, ranks = parts_of(label)
    inner = ranks // 2  # The size of a mesh's second dimension.
    activations = SHAPES.BATCH * SHAPES.WIDTH
    elements = {}
    if layout in ("fsdp1", "fsdp2", "fsdp_tensor") or (layout == "hsdp" and inner > 1):
        blocks = SHAPES.BLOCKS * BLOCK // (inner if layout == "fsdp_tensor" else 1)
        # The root stays gathered for the backward pass.
        elements["parameters", "allgather"] = STEM + HEAD + 2 * blocks
        elements["gradients", "reducescatter"] = STEM + HEAD + blocks
    if layout == "hsdp":
        elements["gradients", "allreduce"] = WEIGHTS // inner
    if layout == "tensor" or (layout == "fsdp_tensor" and inner > 1):
        elements["activations", "allreduce"] = 2 * SHAPES.BLOCKS * activations
    if layout in SCHEDULES:
        stages = ranks * (1 if layout in ("gpipe", "one_f_one_b") else 2)
        neighbours = sum((stage > 0) + (stage < stages - 1) for stage in range(rank, stages, ranks))
        elements["pipeline", "send"] = elements["pipeline", "recv"] = neighbours * activations
    if layout in ("zero0", "zero1", "zero2", "trainer", "trainer_zero2"):
        elements["gradients", "allreduce"] = WEIGHTS
    if layout in ("zero1", "zero2", "trainer_zero2"):
        elements["parameters", "allgather"] = WEIGHTS
    if layout == "zero3":
        elements["parameters", "allgather"] = 2 * WEIGHTS
        elements["gradients", "reducescatter"] = WEIGHTS
    return {key: 4 * count for key, count in elements.items()}


def sent(calls, rank, step):
    """As traffic() gives it. Norms and flags are left out."""
    totals = collections.Counter()
    for call in calls:
        if (call.rank, call.step) == (rank, step) and call.purpose != "other":
            totals[call.purpose, call.op] += call.bytes
    return dict(totals)
