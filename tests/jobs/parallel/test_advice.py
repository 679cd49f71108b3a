"""Every line of code that advice can print runs in a real job of its framework, and does what it is for."""

import functools
import json
import os

import pytest
from support import TEST_PROGRAMS, run
from support import TRAINER as TRAINER_PROGRAM
from support.layouts import SHAPES, UNITS, WEIGHTS, Layouts, sent
from support.trainer import losses_in, needs_trainer

pytestmark = pytest.mark.alone

TRAINER = "ampscope-trainer"
WITH_ADAPTERS = ("megatron", "megatron_core", "torchtitan")


def distinct_lines():
    """One kind of job for each line, and a CPU where that gets it."""
    program = TEST_PROGRAMS / "advice_lines"
    lines = [json.loads(text) for text in run(program).stdout.splitlines()] if program.exists() else []
    # tests/jobs/frameworks and tests/jobs/run_time have the rest.
    lines = [
        line
        for line in lines
        if line["remedy"] not in ("pauses", "memory") and line["framework"] not in WITH_ADAPTERS
    ]
    distinct = {}
    for line in sorted(lines, key=lambda line: line["on_gpu"]):
        sharding = line["sharding"] or ""
        if line["framework"] == TRAINER:
            line["sharding"], kind = None, TRAINER
        elif line["remedy"] == "more_chunks":
            line["sharding"], kind = None, line["framework"]
        elif sharding.startswith("zero"):
            # The configuration is the same whichever framework starts DeepSpeed.
            line["framework"], kind = (
                "deepspeed",
                sharding if os.environ.get("AMPSCOPE_ALL_LAYOUTS") else "zero",
            )
        else:
            kind = (line["framework"], sharding)
        distinct.setdefault((kind, line["remedy"], line["code"]), line)
    return list(distinct.values())


LINES = distinct_lines()


def each_line(of_trainer):
    return [
        pytest.param(index, id=f"{line['sharding'] or line['framework']}-{line['remedy']}-{index}")
        for index, line in enumerate(LINES)
        if (line["framework"] == TRAINER) == of_trainer
    ]


def label_of(index):
    return f"advised+line={index}+steps=4+accumulate={2 if LINES[index]['remedy'] == 'reduce_once' else 1}:2"


@pytest.fixture(scope="module")
def advised(tmp_path_factory):
    @functools.cache
    def launch(on_gpu):
        folder = tmp_path_factory.mktemp("advised")
        (folder / "advice.json").write_text(json.dumps(LINES))
        indices = [each.values[0] for each in each_line(of_trainer=False)]
        labels = [label_of(index) for index in indices if LINES[index]["on_gpu"] == on_gpu]
        return Layouts(folder, labels, "cuda" if on_gpu else "cpu")

    return launch


def test_there_are_lines_for_every_framework():
    frameworks = {"none", "transformers", "accelerate", "lightning", "deepspeed", TRAINER}
    assert {line["framework"] for line in LINES} == frameworks


@pytest.mark.parametrize("index", each_line(of_trainer=False))
def test_a_line_runs_and_has_its_effect(advised, index):
    line, label = LINES[index], label_of(index)
    launch = advised(line["on_gpu"])
    settings, calls = launch.settings(label)[0], launch.calls(label)
    assert settings["framework"] == line["framework"]
    assert launch.rows(label, "SELECT outcome FROM update_records") == [("applied",)] * 4 * 2
    moved = {purpose: size for (purpose, _), size in sent(calls, 0, 3).items()}
    is_zero = line["framework"] == "deepspeed"
    remedy = line["remedy"]
    if remedy == "bucket_size":
        size = 4 * int(settings["reduce_bucket_size"]) if is_zero else int(settings["bucket_size"])
        # advice_lines gives no type, for which the advice assumes two bytes an element.
        assert size in [asked * (2 if is_zero else 1) for asked in (4 << 20, 16 << 10)]
    elif remedy == "narrow_gradients":
        assert (settings["comm_dtype"], moved["gradients"]) == ("bf16", 2 * WEIGHTS)
    elif remedy == "reduce_once":
        assert (settings["accumulate"], moved["gradients"]) == ("2", 4 * WEIGHTS)
    elif remedy == "more_chunks":
        assert (settings["schedule"], settings["chunks"]) == (line["schedule"], "8")
    elif remedy == "shard_by_layer":
        assert settings["fsdp_units"] == str(len(UNITS))
    elif remedy == "keep_gathered":
        assert moved["parameters"] == 4 * WEIGHTS
    elif remedy == "overlap" and is_zero:
        assert settings["overlap_comm"] == "1"
    elif remedy == "overlap":
        # Prefetching moves the gathers, and adds none.
        gathers = [call for call in calls if (call.rank, call.step, call.op) == (0, 3, "allgather")]
        assert len(gathers) == 1 + 2 * SHAPES.BLOCKS
    else:
        pytest.fail(f"no check for the remedy {remedy}")


@needs_trainer
@pytest.mark.parametrize("index", each_line(of_trainer=True))
def test_the_trainer_takes_its_flags(index):
    remedy, flags = LINES[index]["remedy"], LINES[index]["code"]
    if remedy == "more_chunks":
        flags += " --balance auto"
    arguments = f"--nproc 2 --device cpu --steps 2 --batch-size 16 --opt-level O0 {flags}".split()
    assert losses_in(run(TRAINER_PROGRAM, *arguments).stdout)
