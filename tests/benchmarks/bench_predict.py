"""Predicts from recordings of each job, and only then runs the changed configurations over real links.

Each prediction comes from one recording. A shared machine's speed drifts between runs, so both the prediction
and the real time are medians of REPEATS; the error of single predictions is printed too.

The model's constants were chosen on TUNING (run with the argument `tuning`), never on HELD_OUT.
"""

import json
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, fields, replace
from pathlib import Path

from support import DDP_JOB, TORCH_PYTHON, TRAINER, ampscope
from support.link import limited_link

REPEATS = 3
STEPS = 20
KIB, MIB = 2**10, 2**20
SWEPT_SIZES = [64 * KIB, 256 * KIB, MIB, 4 * MIB]


@dataclass(frozen=True)
class Setup:
    program: str
    model: str
    bucket_size: int = 25 * MIB
    comm_dtype: str = "fp32"
    mbit: int = 250
    ranks: int = 2
    accumulate: int = 1
    late_ms: int = 0

    @property
    def command(self):
        words = ["--model", *self.model.split(), "--steps", STEPS, "--accumulate", self.accumulate]
        words += ["--bucket-size", self.bucket_size, "--comm-dtype", self.comm_dtype]
        if self.program == "python":
            return [TORCH_PYTHON, DDP_JOB, *words, "--late-ms", self.late_ms]
        late = ["--inject", f"late:rank=1:ms={self.late_ms}"] if self.late_ms else []
        return [TRAINER, "--device", "cpu", "--opt-level", "O0", "--threads", 1, *words, *late]

    def options_for(self, changed):
        """What `predict` is told."""
        words = []
        for name in (field.name for field in fields(self)):
            value = getattr(changed, name)
            if value != getattr(self, name):
                special = {"mbit": ["--link", f"{value}Mbit"], "late_ms": ["--no-straggler"]}
                words += special.get(name, ["--" + name.replace("_", "-"), str(value)])
        return words


def cases(recorded, *changes):
    return [(recorded, replace(recorded, **change)) for change in changes]


TUNING = [
    *cases(
        Setup("trainer", "transformer --hidden 96 --layers 3 --context 48 --batch-size 24", mbit=200),
        {"bucket_size": 32 * KIB},
        {"bucket_size": 256 * KIB},
        {"bucket_size": 256 * KIB, "mbit": 500},
        {"bucket_size": 256 * KIB, "comm_dtype": "fp16"},
        {"mbit": 80},
        {"accumulate": 3},
    ),
    *cases(
        Setup("python", "encoder --hidden 96 --layers 5 --batch-size 32", 256 * KIB, mbit=300),
        {"bucket_size": 8 * MIB},
        {"bucket_size": 16 * KIB},
        {"comm_dtype": "fp16"},
        {"mbit": 120},
        {"accumulate": 2},
    ),
]

TRANSFORMER = Setup("trainer", "transformer --hidden 128 --layers 4 --context 64 --batch-size 12")
MLP = Setup("trainer", "mlp --hidden 512 --layers 4 --batch-size 64", MIB)
ENCODER = Setup("python", "encoder --hidden 128 --layers 4 --batch-size 32")
CONVNET = Setup("python", "convnet --hidden 24 --layers 4 --batch-size 48", 512 * KIB)
HELD_OUT = [
    *cases(
        TRANSFORMER,
        {"bucket_size": 256 * KIB},
        {"bucket_size": MIB},
        {"comm_dtype": "fp16"},
        {"bucket_size": 64 * KIB, "comm_dtype": "fp16"},
        {"mbit": 100},
        {"bucket_size": 512 * KIB, "mbit": 400},
        {"accumulate": 2},
    ),
    *cases(replace(TRANSFORMER, late_ms=60), {"late_ms": 0}),
    # Two cores can stand for the processors of 3 or 4 ranks only where these have little to compute.
    *cases(MLP, {"bucket_size": 25 * MIB}, {"comm_dtype": "bf16"}, {"mbit": 125}, {"ranks": 3}, {"ranks": 4}),
    *cases(
        ENCODER,
        {"bucket_size": 256 * KIB},
        {"bucket_size": MIB},
        {"bucket_size": 256 * KIB, "comm_dtype": "fp16"},
        {"mbit": 500},
        {"bucket_size": 512 * KIB, "accumulate": 3},
    ),
    *cases(
        CONVNET,
        {"bucket_size": 4 * MIB},
        {"bucket_size": 64 * KIB},
        {"comm_dtype": "fp16"},
        {"mbit": 100},
        {"accumulate": 2},
    ),
    *cases(replace(CONVNET, late_ms=80), {"late_ms": 0}),
]
SEARCHED = [replace(TRANSFORMER, mbit=125), replace(ENCODER, mbit=125)]


class Lab:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.runs = 0
        self.slowest_answer = 0.0

    def record(self, setup):
        self.runs += 1
        path = self.folder / f"{self.runs}.db"
        with limited_link(setup.mbit, setup.ranks) as link:
            command = [*link.all_ranks, *setup.command]
            ampscope("record", "-o", path, "--", *command, timeout=300, env={"PYTHONDONTWRITEBYTECODE": ""})
        return path

    def predict(self, path, *options):
        start = time.perf_counter()
        result = json.loads(ampscope("predict", path, "--format", "json", *options).stdout)
        self.slowest_answer = max(self.slowest_answer, time.perf_counter() - start)
        return result

    def measure(self, setups):
        """Each one's step times in ms, from interleaved runs, and the errors of replaying those runs."""
        times, replay_errors = {setup: [] for setup in setups}, []
        for _ in range(REPEATS):
            for setup in times:
                result = self.predict(self.record(setup))
                times[setup].append(result["measured_step_ns"] / 1e6)
                replay_errors.append(abs(result["replay_error"]))
        return times, replay_errors


def check(name, value, limit):
    print(f"{name}: {value:.1%} (at most {limit:.0%})")
    return value <= limit


def middle(results):
    return sorted(results, key=lambda each: each["predicted_step_ns"])[len(results) // 2]


def judge_predictions(predictions, times):
    errors, single_errors, noises, covered = [], [], [], 0
    print(f"{'job':20} {'change':44} {'from':>6} {'predicted':>9} {'real':>6} {'error':>7} {'noise':>6}")
    for (recorded, changed), results in predictions.items():
        real = statistics.median(times[changed])
        result = middle(results)
        predicted = result["predicted_step_ns"] / 1e6
        single_errors += [abs(each["predicted_step_ns"] / 1e6 / real - 1) for each in results]
        errors.append(predicted / real - 1)
        noises.append(statistics.stdev(times[changed]) / real)
        covered += result["low_ns"] <= real * 1e6 <= result["high_ns"]
        job, change = (
            f"{recorded.program} {recorded.model.split()[0]}",
            " ".join(recorded.options_for(changed)),
        )
        figures = f"{result['measured_step_ns'] / 1e6:6.1f} {predicted:9.1f} {real:6.1f}"
        print(f"{job:20} {change:44} {figures} {errors[-1]:+7.1%} {noises[-1]:6.1%}")
    print(f"times in ms; noise is the standard deviation of {REPEATS} runs")
    print(f"median noise: {statistics.median(noises):.1%}")
    print(f"the range held the real time in {covered} of {len(errors)} cases")
    print(
        f"single predictions: median {statistics.median(single_errors):.1%}, worst {max(single_errors):.1%}"
    )
    sizes = [abs(error) for error in errors]
    return [check("median error", statistics.median(sizes), 0.05), check("worst error", max(sizes), 0.15)]


def advised(recorded, advice):
    if advice is None:
        return recorded
    return replace(recorded, **{key: advice[key] for key in ("bucket_size", "comm_dtype") if advice[key]})


def sweep_of(recorded):
    return [
        replace(recorded, bucket_size=size, comm_dtype=d) for size in SWEPT_SIZES for d in ("fp32", "fp16")
    ]


def judge_advice(recorded, search, times):
    swept = sweep_of(recorded)
    for key, rivals in (("recommendation", swept), ("recommendation_in_same_dtype", swept[::2])):
        choice = advised(recorded, search[key])
        best = min(statistics.median(times[setup]) for setup in [*rivals, choice])
        name = (
            f"{recorded.program}: `{' '.join(recorded.options_for(choice))}` behind the best of {len(rivals)}"
        )
        yield check(name, statistics.median(times[choice]) / best - 1, 0.05)


def main(lab, tuning):
    chosen, searched = (TUNING, []) if tuning else (HELD_OUT, SEARCHED)
    recordings = {recorded: [] for recorded in dict(chosen)}
    for _ in range(REPEATS):
        for recorded, paths in recordings.items():
            paths.append(lab.record(recorded))
    predictions = {
        (recorded, changed): [
            lab.predict(path, *recorded.options_for(changed)) for path in recordings[recorded]
        ]
        for recorded, changed in chosen
    }
    searches = {recorded: lab.predict(lab.record(recorded)) for recorded in searched}

    to_run = [changed for _, changed in chosen]
    for recorded, search in searches.items():
        to_run += sweep_of(recorded)
        to_run += [
            advised(recorded, search[key]) for key in ("recommendation", "recommendation_in_same_dtype")
        ]
    times, replay_errors = lab.measure(to_run)

    passed = judge_predictions(predictions, times)
    passed.append(
        check(f"median replay error of {len(replay_errors)} runs", statistics.median(replay_errors), 0.03)
    )
    print(f"worst replay error: {max(replay_errors):.1%}")
    for recorded, search in searches.items():
        passed += judge_advice(recorded, search, times)
    print(f"slowest answer: {lab.slowest_answer * 1000:.0f} ms (at most 1000)")
    return all(passed) and lab.slowest_answer < 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if main(Lab(temporary), sys.argv[1:] == ["tuning"]) else 1)
