"""How often `diff` places a change of one ulp, names a fault, and takes rounding for what it is."""

import sys
import tempfile

from support.goals import Goals
from support.twins import Twins, place_of

RUNS = 20
SEEDS = range(1, RUNS + 1)
# Each of these computes what the first run of its pair does, on one rank in fp32.
HEALTHY = [
    *("dtype=bf16", "micro=4", "copy=1:2", "layout=fsdp:2", "layout=fsdp+dtype=bf16+micro=2:4"),
    *(
        "recompute=reentrant+dtype=bf16",
        "recompute=plain+micro=2",
        "compiled=blocks+dtype=bf16",
        "compiled=whole:2",
    ),
]
FAULTS = {
    "fault=forward+dtype=bf16": ("blocks.1.mlp.2", "forward"),
    "fault=backward+dtype=bf16": ("blocks.1.mlp.2", "backward"),
    "fault=offset+dtype=bf16": ("blocks.1", "forward"),
    "fault=forward+layout=fsdp:2": ("blocks.1.mlp.2", "forward"),
    "fault=backward+micro=2:2": ("blocks.1.mlp.2", "backward"),
}


def with_init(run, seed):
    return f"init={seed}+steps=40" + ("+" if run else "") + run


def main():
    settings = "", "+dtype=bf16", "+micro=2+clip=0.5", "+recompute=plain"
    twins = {seed: f"steps=4{settings[seed % len(settings)]}" for seed in SEEDS}
    ulps = [(f"{twin}:2", f"{twin}+ulp={seed}:2") for seed, twin in twins.items()]
    equal = [(f"steps=4{each}:2", f"steps=4{each}+copy=1:2") for each in settings]
    healthy = [(with_init("", seed), with_init(run, seed)) for seed in (1, 2) for run in HEALTHY]
    faulty = [(with_init("", seed), with_init(run, seed), FAULTS[run]) for seed in (1, 2) for run in FAULTS]
    goals = Goals()

    def count(name, outcomes):
        outcomes = list(outcomes)
        goals.at_least(name, sum(outcomes), goal=len(outcomes), form=f"{{}} of {len(outcomes)}")

    def is_named(first, second, place):
        result = jobs.diff(first, second)
        return (
            result["verdict"] == "different" and (result["first"]["module"], result["first"]["what"]) == place
        )

    with tempfile.TemporaryDirectory() as folder:
        runs = [run for pair in ulps + equal + healthy + faulty for run in pair[:2]]
        jobs = Twins(folder, runs, ["--fingerprint", "0:3"])
        count("one ulp: placed exactly", (place_of(jobs.diff(a, b)) == jobs.planted(b) for a, b in ulps))
        count("equal runs: identical", (jobs.diff(*pair)["verdict"] == "identical" for pair in equal))
        count(
            "other types and layouts: rounding",
            (jobs.diff(*pair)["verdict"] == "rounding" for pair in healthy),
        )
        count("a fault in those: named with its module and pass", (is_named(*case) for case in faulty))
    return goals.exit_status()


if __name__ == "__main__":
    sys.exit(main())
