"""Any mix of prefixes, rank order, line ends, colours and packaging gives the clean file's answer."""

import os
import random

import pytest
from support import logs, report
from support.foreign import apex, nccl_tests
from support.logs import ARCHIVERS, COMPRESSORS, NAN, rows

MIXES = int(os.environ.get("AMPSCOPE_MIXES", 25))
ANSWER = ("amp", "steps", "step_ns", "run_time", "throughput", "bandwidth")

# From the outside in. {r} is the rank, and {s} a second that moves on.
COLLECTORS = [
    "",
    "2026-01-05T10:00:{s:02}.123456789Z ",
    "2026-01-05T10:00:{s:02}.123456789+01:00 stdout F ",
    "2026-01-05 10:00:{s:02},123 ",
    "[2026-01-05 10:00:{s:02}] ",
    "Jan 05 10:00:{s:02} ",
    "Jan  5 10:00:{s:02} gpu-node python[4021]: ",
    "2026-01-05T10:00:{s:02}+0000 node7 train.sh[77]: ",
    "[pod/job-launcher-x1/main] 2026-01-05T10:00:{s:02}.5Z ",
    "1767607200.{s:02} ",
]
LAUNCHERS = [
    "",
    "[rank{r}]: ",
    "[default{r}]:",
    "{r:2}: ",
    "[1,{r}]<stdout>:",
    "[prterun-node-77@1,{r}]<stdout>: ",
    "Mon Jan  5 10:00:{s:02} 2026[1,{r}]<stdout>:",
    "[{r}] ",
    "[pod/worker-{r}/main] ",
    "worker-{r}  | ",
    "node{r}.cluster: ",
    "10.0.0.{r}: ",
    "x3001c0s1b0n0 {r}: ",
    "(RayTrainWorker pid=40{r}, ip=10.0.0.2) ",
    "{r}: [default0]:",
]

BROKEN = [row._replace(loss=NAN, norm=NAN) if row.step > 300 else row for row in rows(every=10)]
SCALES = [32768, 16384, 8192, 8192, 4096, 4096, 4096]
NOISE = ["loss 1.0"] * 12


def zero(scale):
    scales = f"Attempted loss scale: {2 * scale}, reducing to {scale}"
    return f"[INFO] [deepspeed] OVERFLOW! Rank 0 Skipping step. {scales}"


def deepspeed():
    lines = []
    for index, scale in enumerate(SCALES, 1):
        counter = f"[Rank 0] step={100 * index}, skipped={index}, lr=[0.1], mom=[0.9]"
        lines += [zero(scale), f"[{logs.logger_time(50 * index)}] [INFO] [logging.py:96:log_dist] {counter}"]
    return lines


def fairseq():
    lines = []
    for line in logs.fairseq(rows(8, 100)):
        lines += [line, "INFO | NOTE: overflow detected, setting loss scale to: 1024.0"]
    return lines


# Each format's lines, and whether every rank prints them.
TEXTS = {
    "apex": ([line for scale in SCALES for line in [apex(scale).strip(), *NOISE]], True),
    "deepspeed": (deepspeed(), False),
    "deepspeed-pipeline": (logs.deepspeed_pipeline(BROKEN), False),
    "fairseq": (fairseq(), True),
    "megatron": (logs.megatron(BROKEN), False),
    "trainer": (logs.trainer(BROKEN), False),
    "torchtitan": (logs.torchtitan(BROKEN), True),
    "nemo": (logs.nemo(rows()), True),
    "lightning": (logs.lightning(rows()), False),
    "nccl-tests": (nccl_tests().replace("  0\n", "  512\n").splitlines(), False),
}


def printed(lines, by_all, chance):
    """The lines as some ranks print them, each with its rank."""
    ranks = chance.choice([1, 2, 8])
    launcher = chance.choice(LAUNCHERS)
    speaking = list(range(ranks)) if by_all else [chance.randrange(ranks)]
    turns = [rank for _ in lines for rank in chance.sample(speaking, len(speaking))]
    # Without a prefix, ranks whose output is buffered cannot be told from restarts.
    order = chance.choice(["in step", "in blocks", "any"]) if launcher else "in step"
    if order != "in step":
        turns.sort() if order == "in blocks" else chance.shuffle(turns)
    left = {rank: iter(lines) for rank in speaking}
    return launcher, [(rank, next(left[rank])) for rank in turns]


def as_brought(lines, by_all, chance):
    launcher, said = printed(lines, by_all, chance)
    prefix = chance.choice(COLLECTORS) + chance.choice(["{}", "\x1b[36m{}\x1b[0m"]).format(launcher)
    colour = chance.choice(["{}", "\x1b[1;32m{}\x1b[0m", "\x1b[2K{}"])
    end = chance.choice(["\n", "\r\n", "\r\r\n", "\r"])
    text = "".join(
        prefix.format(r=rank, s=at % 60) + colour.format(line) + end for at, (rank, line) in enumerate(said)
    )
    content = text.encode(chance.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))
    packing = chance.choice([None, None, *COMPRESSORS, *ARCHIVERS])
    if packing in ARCHIVERS:
        return ARCHIVERS[packing]({"run/train.log": content}), (prefix, end, packing)
    return COMPRESSORS[packing](content) if packing else content, (prefix, end, packing)


def answer(path):
    result = report(path)
    for row in result["bandwidth"]:
        del row["group"]  # A benchmark's is the name of its file.
    return [result[key] for key in ANSWER], [(each["id"], each["message"]) for each in result["findings"]]


@pytest.mark.parametrize("name", TEXTS)
def test_any_mix_gives_the_clean_files_answer(save, name):
    lines, by_all = TEXTS[name]
    expected = answer(save(logs.text_of(lines)))
    for seed in range(MIXES):
        content, mix = as_brought(lines, by_all, random.Random(f"{name} {seed}"))
        assert answer(save(content)) == expected, (seed, mix)
