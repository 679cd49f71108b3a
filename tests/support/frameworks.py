"""Real frameworks, recorded unchanged and judged by their own logs. docs/frameworks/tested.md has the table.

To run every row and write that table: PYTHONPATH=tests .venv/bin/python -m support.frameworks
"""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpu import titan

from support import AMPSCOPE, ROOT, TORCH_PYTHON, report, run
from support.null_device import on_null_device

JOBS = ROOT / "tests" / "jobs" / "frameworks" / "jobs"
PAGE = ROOT / "docs" / "frameworks" / "tested.md"
TABLE = re.compile(r"^\| Framework \|.*\n(\|.*\n)+", re.MULTILINE)
HEADER = "Framework", "Job", "Layout", "Steps, skipped", "Tokens a step", "Loss", "Gradient norm", "FLOPs"
TITAN_LENGTH, TITAN_BATCH = 16, 2


@dataclass(frozen=True)
class Row:
    framework: str
    name: str
    layout: str | None
    options: str = ""

    def __str__(self):
        return re.sub(r"\W+", "-", f"{self.framework} {self.name}".lower())


ROWS = [
    Row("Megatron-Core", "data, bf16", "data 2"),
    Row("Megatron-Core", "tensor, bf16", "tensor 2", "--tensor 2"),
    Row("Megatron-Core", "pipeline, bf16", "pipeline 2", "--pipeline 2"),
    Row("Megatron-Core", "experts, bf16", "data 2 with expert 2", "--experts 2"),
    Row("Megatron-Core", "data, fp16", "data 2", "--fp16 --steps 16"),
    Row("Megatron-Core", "pipeline, fp16", "pipeline 2", "--fp16 --steps 16 --pipeline 2"),
    Row("torchtitan", "FSDP", "FSDP 2", "--parallelism.data_parallel_shard_degree 2"),
    Row("torchtitan", "tensor", "tensor 2", "--parallelism.tensor_parallel_degree 2"),
    Row("torchtitan", "pipeline", "pipeline 2", "--parallelism.pipeline_parallel_degree 2"),
    Row("torchtitan", "context", "context 2", "--parallelism.context_parallel_degree 2"),
    Row("torchtitan", "FSDP, compiled", "FSDP 2", "--compile.enable --compile.backend aot_eager"),
    Row("TRL", "SFT with LoRA", "data 2", "sft"),
    Row("TRL", "DPO", "data 2", "dpo"),
    Row("TRL", "GRPO", "data 2", "grpo"),
    Row("none", "compiled, Muon and AdamW", None, "compiled"),
    Row("none", "GAN", None, "gan"),
]


def _titan_job(folder, row, save_every):
    titan.write_tokenizer_and_text(folder)
    options = f"""
        {titan.DEBUG_MODEL} --training.steps 12 --debug.seed 0 --activation_checkpoint.mode none
        --training.seq_len {TITAN_LENGTH} --training.local_batch_size {TITAN_BATCH} {row.options}
        {f"--checkpoint.enable --checkpoint.interval {save_every}" if save_every else ""}
    """
    return ["-m", "torchtitan.train", *options.split()]


def _titan_log(output, row):
    """Every rank logs, and only a pipeline's last stage has the loss. FLOPs are by its own formula."""
    lines = {}
    for step, loss, norm in re.findall(r" step: +(\d+) +loss: +(\S+) +grad_norm: +(\S+)", output):
        if not float(loss) < 0:
            lines[int(step)] = {"loss": float(loss), "grad_norm": float(norm)}
    weights = int(re.search(r"size: ([\d,]+) total parameters", output)[1].replace(",", ""))
    tokens = TITAN_LENGTH * int(re.search(r"global batch size (\d+)", output)[1])
    layers, width, vocabulary = 6, 256, 2048
    flops = tokens * (6 * (weights - vocabulary * width) + 12 * layers * width * TITAN_LENGTH)
    return [lines[step] | {"tokens": tokens, "flops": flops} for step in sorted(lines)]


def train(folder, row, recorded, planted=(), save_every=None):
    """Runs the row's job in a new folder, and returns its log, a dict for each step."""
    folder.mkdir()
    if row.framework == "torchtitan":
        job = _titan_job(folder, row, save_every)
    else:
        script = {"Megatron-Core": "megatron_gpt.py", "TRL": "trl_trainers.py", "none": "plain_loops.py"}
        job = [JOBS / script[row.framework], *row.options.split()]
        job += ["--save-every", save_every] if save_every else []
    command = [
        *(on_null_device(folder) if row.framework in ("Megatron-Core", "torchtitan") else ()),
        *((AMPSCOPE, "record", "-o", "run.db", "--") if recorded else ()),
        TORCH_PYTHON,
        *((titan.TORCHRUN, "--nproc-per-node=2") if row.layout else ()),
        *((JOBS / "planted.py", *planted) if planted else ()),
        *job,
    ]
    environment = {**titan.OFFLINE, "HF_HOME": str(folder / "huggingface"), "OMP_NUM_THREADS": "1"}
    if row.framework == "Megatron-Core":
        # It compiles small fusions with Triton, whose kernels the null device cannot run.
        environment |= {"TORCHDYNAMO_DISABLE": "1", "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    if row.framework == "torchtitan" and not planted:
        # With short kernels the host is the bottleneck, and a rank that once falls behind stays a straggler.
        environment["NULL_DEVICE_KERNEL_US"] = "600"
    result = run(*command, cwd=folder, env=environment, timeout=600, expect=None)
    (folder / "log").write_text(output := result.stdout + result.stderr)
    assert result.returncode == 0, output[-8000:]
    if row.framework == "torchtitan":
        return _titan_log(output, row)
    return [json.loads(line) for line in re.findall(r"^LOG (.*)", output, re.MULTILINE)]


def _largest_error(pairs):
    """Relative to the log's value, or to 0.01 if that is smaller, as GRPO's loss of about 0 is."""
    return max(abs(ours - theirs) / max(abs(theirs), 0.01) for ours, theirs in pairs)


class Trial:
    """A row's job, run with `record` and without."""

    def __init__(self, folder, row):
        self.row = row
        self.log = train(folder / "recorded", row, recorded=True)
        self.plain_log = train(folder / "plain", row, recorded=False)
        self.report = report(folder / "recorded" / "run.db")

    def counts(self):
        return self.report["step_count"], self.report["amp"]["skipped"]

    def logged_counts(self):
        return len(self.log), sum(line.get("skipped", False) for line in self.log)

    def loss_error(self):
        losses = {(each["step"], each["name"]): each["loss"] for each in self.report["losses"]}
        only_name = self.report["losses"][0]["name"]
        logged = {}
        for step, line in enumerate(self.log):
            named = line["loss"] if isinstance(line["loss"], dict) else {only_name: line["loss"]}
            logged |= {(step, name): loss for name, loss in named.items()}
        assert losses.keys() == logged.keys()
        return _largest_error((losses[key], logged[key]) for key in logged)

    def norm_error(self):
        """None for a job that logs no norm."""
        pairs = [
            (each["gradient_norm"], self.log[each["step"]].get("grad_norm")) for each in self.report["steps"]
        ]
        logged = [pair for pair in pairs if pair[1] is not None]
        return _largest_error(logged) if logged else None

    def flops_error(self):
        return abs(self.report["throughput"]["flops_per_step"] / self.plain_log[-1]["flops"] - 1)

    def cells(self):
        tokens = self.report["throughput"]["tokens_per_step"]
        errors = self.loss_error(), self.norm_error(), self.flops_error()
        return [
            self.row.framework,
            self.row.name,
            self.report["layout"] or "",
            "{}, {}".format(*self.counts()),
            f"{tokens:.0f}" if tokens else "",
            *("" if error is None else f"{error:.1%}" for error in errors),
        ]


def table_line(cells):
    return f"| {' | '.join(cells)} |\n"


if __name__ == "__main__":
    table = table_line(HEADER) + table_line(["---"] * len(HEADER))
    for each in ROWS:
        with tempfile.TemporaryDirectory() as scratch:
            table += table_line(Trial(Path(scratch), each).cells())
    PAGE.write_text(TABLE.sub(lambda _: table, PAGE.read_text()))
