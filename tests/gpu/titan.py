"""torchtitan, unchanged, with FSDP on two NCCL ranks: stopped by SIGTERM, and resumed by the same command.

Its own log says what each attempt did, and the `check_` functions hold everything else against that log. Both
the check for a GPU host and tests/jobs/torchtitan use them.
"""

import itertools
import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

RANKS = (0, 1)
ATTEMPT_SECONDS = 600
TORCHRUN = Path(__file__).resolve().parent / "jobs" / "torchrun.py"
STEP_LINE = re.compile(r" step: +(\d+) +loss: +\S+ +grad_norm: +(\S+)")
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
}
DEBUG_MODEL = """
    --model.name llama3 --model.flavor debugmodel --model.hf_assets_path tokenizer
    --training.dataset c4_test --training.dataset_path ./corpus
    --metrics.log_freq 1 --metrics.disable_color_printing --metrics.no-enable-wandb
"""
# NCCL lets two ranks share a GPU only if they pass for two hosts.
ON_ONE_GPU = 'LOCAL_RANK=0 NCCL_HOSTID=rank$RANK NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_NVLS_ENABLE=0 exec "$@"'


@dataclass
class Attempt:
    exit_code: int
    log: str

    @property
    def gradient_norms(self):
        """By torchtitan's own number of each step that it logged, which counts from 1."""
        return {int(step): float(norm) for step, norm in STEP_LINE.findall(self.log)}

    @property
    def reserved_bytes(self):
        """The most that a rank's allocator held, which the log rounds to 0.01 GiB."""
        return (max(map(float, re.findall(r"memory: +([\d.]+)GiB", self.log))) + 0.005) * 2**30

    @property
    def steps(self):
        return sorted(self.gradient_norms)


def write_tokenizer_and_text(folder):
    words = ["[UNK]", *(f"word{index}" for index in range(100))]
    for name in ("tokenizer", "corpus"):
        (folder / name).mkdir()
    vocabulary = {word: index for index, word in enumerate(words)}
    (folder / "tokenizer" / "vocab.json").write_text(json.dumps(vocabulary))
    # A bare vocabulary does not split at spaces, so each sample is one word.
    samples = [json.dumps({"text": word}) for word in random.Random(0).choices(words, k=5000)]
    (folder / "corpus" / "train.jsonl").write_text("\n".join(samples))


class Titan:
    """The job in `folder`. It saves and profiles every `interval` steps, and ends after two intervals."""

    def __init__(self, folder, python, interval=4, shares_a_gpu=False):
        self.folder, self.interval = folder, interval
        options = f"""
            {DEBUG_MODEL} --training.steps {2 * interval}
            --training.seq_len 16 --training.local_batch_size 1 --parallelism.data_parallel_shard_degree 2
            --checkpoint.enable --checkpoint.interval {interval}
            --profiling.enable_profiling --profiling.profile_freq {interval}
        """
        rank = ["--no-python", "sh", "-c", ON_ONE_GPU, "sh", python] if shares_a_gpu else []
        self.command = [python, TORCHRUN, "--nproc-per-node=2", *rank, "-m", "torchtitan.train"]
        self.command += options.split()
        write_tokenizer_and_text(folder)

    def remove_checkpoints_and_traces(self):
        shutil.rmtree(self.folder / "outputs", ignore_errors=True)

    def stop_and_resume(self, *record):
        """`record` is the command's prefix. It gets the signal, in the first step after a checkpoint."""
        return self._attempt(record, "stopped.log", self.interval + 1), self._attempt(record, "resumed.log")

    def _attempt(self, record, log_name, stop_after=None):
        environment = {**os.environ, **OFFLINE, "HF_HOME": str(self.folder / "huggingface")}
        command = [str(word) for word in (*record, *self.command)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **pipes) as process:
            # torchrun ends its ranks on SIGTERM, and so ends a job that hangs. The log is kept for that case.
            limit = threading.Timer(ATTEMPT_SECONDS, process.terminate)
            limit.daemon = True
            limit.start()
            with (self.folder / log_name).open("w", buffering=1) as log:
                for line in process.stdout:
                    log.write(line)
                    if (logged := STEP_LINE.search(line)) and int(logged[1]) == stop_after:
                        process.send_signal(signal.SIGTERM)
                        stop_after = None
        limit.cancel()
        return Attempt(process.returncode, (self.folder / log_name).read_text())


def check_resuming(titan, stopped, resumed):
    assert "got signal: 15" in stopped.log and stopped.exit_code == 1, (
        stopped.exit_code,
        stopped.log[-3000:],
    )
    assert resumed.exit_code == 0, resumed.log[-3000:]
    first = titan.interval + 1
    assert stopped.steps == list(range(1, stopped.steps[-1] + 1)) and first in stopped.steps, stopped.steps
    assert resumed.steps == list(range(first, 2 * titan.interval + 1)), resumed.steps
    # Both attempts make this step, from the same weights and data.
    both = [attempt.gradient_norms[first] for attempt in (stopped, resumed)]
    assert math.isclose(*both, rel_tol=1e-3), both


def check_own_traces(titan):
    """Each attempt profiles one step. It has kernels only if `record` gave CUPTI up."""
    for step, rank in itertools.product((titan.interval, 2 * titan.interval), RANKS):
        path = titan.folder / "outputs" / "profile_traces" / f"iteration_{step}" / f"rank{rank}_trace.json"
        events = json.loads(path.read_text())["traceEvents"]
        assert any(event.get("cat") == "kernel" for event in events), path
        names = {event.get("name") for event in events}
        expected = {f"ProfilerStep#{step - 1}", "Optimizer.step#AdamW.step", "nccl:_reduce_scatter_base"}
        assert expected <= names, (path, expected - names)


def check_steps(report, attempt):
    """The report of one attempt has the log's steps, each known by its gradient norm."""
    assert (report["layout"], report["world_size"]) == ("FSDP 2", 2), report["layout"]
    assert "hook_failed" not in [note["id"] for note in report["data_quality"]], report["data_quality"]
    logged = [attempt.gradient_norms[step] for step in attempt.steps]
    # A signal can come between an update and its line in the log.
    counts = {len(logged), len(logged) + (attempt.exit_code != 0)}
    for rank in RANKS:
        last = report["steps"][-1]["attempt"]
        steps = [step for step in report["steps"] if (step["rank"], step["attempt"]) == (rank, last)]
        assert [step["job_step"] + 1 for step in steps][: len(logged)] == attempt.steps, (
            steps,
            attempt.steps,
        )
        assert len(steps) in counts, (rank, len(steps), attempt.steps)
        for step, norm in zip(steps, logged):
            assert step["outcome"] == "applied" and abs(step["gradient_norm"] - norm) < 1e-4, (step, norm)
            assert 0 < step["peak_memory_bytes"] <= attempt.reserved_bytes, (step, attempt.reserved_bytes)


def check_restart(report, stopped, resumed):
    """The report of the whole job has the first attempt, and what the second had to do again."""
    [earlier] = report["attempts"]
    assert earlier["signal"] == signal.SIGTERM, earlier
    assert earlier["steps"] - len(stopped.steps) in (0, 1), (earlier, stopped.steps)
    assert earlier["steps"] - earlier["lost_steps"] == resumed.steps[0] - 1, (earlier, resumed.steps)
    assert "bad_resume" not in [finding["id"] for finding in report["findings"]], report["findings"]
    assert [rank["exit_code"] for rank in report["ranks"]] == [0, 0], report["ranks"]
    findings = {finding["id"] for finding in report["findings"]}
    assert "restart" in findings and not findings & {"hang", "rank_failed"}, findings
