"""A late rank, a NaN and a slow checkpoint, planted in each framework at seeded places."""

import os
import random

import pytest
from support import frameworks, report

pytestmark = [
    pytest.mark.alone,
    pytest.mark.skipif(
        not os.environ.get("AMPSCOPE_ALL_FRAMEWORKS"), reason="`make test-frameworks` runs it"
    ),
]

SAVE_FLAGS = {
    "megatron-core-data-bf16": "async_sharded_save=True",
    "torchtitan-fsdp": "`--checkpoint.interval`",
    "trl-sft-with-lora": "`save_steps`",
}
each_framework = pytest.mark.parametrize(
    "row", [row for row in frameworks.ROWS if str(row) in SAVE_FLAGS], ids=str
)


def with_fault(folder, row, fault):
    """The report, and the rank and the step of the fault."""
    chance = random.Random(f"{row} {fault}")
    rank, step = chance.randrange(2), chance.randrange(6, 10)
    save_every = step + 1 if fault == "checkpoint" else None
    frameworks.train(folder / "job", row, recorded=True, planted=(fault, rank, step), save_every=save_every)
    return report(folder / "job" / "run.db"), rank, step


def findings(result, *ids):
    return [each for each in result["findings"] if each["id"] in ids]


@each_framework
def test_a_late_rank_is_named(tmp_path, row):
    result, rank, _ = with_fault(tmp_path, row, "late")
    assert [each["rank"] for each in findings(result, "straggler")] == [rank]


@each_framework
def test_a_nan_is_critical_at_its_step(tmp_path, row):
    result, _, step = with_fault(tmp_path, row, "nan")
    critical = [each for each in result["findings"] if each["severity"] == "critical"]
    assert {each["step"] for each in critical} == {step} and result["amp"]["verdict"] == "collapsed"


@each_framework
def test_a_slow_checkpoint_is_named_and_is_no_hang(tmp_path, row):
    result, _, step = with_fault(tmp_path, row, "checkpoint")
    [stall] = [each for each in findings(result, "stalls") if each["cause"] == "checkpoint"]
    # It comes after the update that ends its step.
    assert stall["step"] == step + 1 and stall["run_cost_ns"] > 7e9
    assert SAVE_FLAGS[str(row)] in stall["advice"]
    assert not findings(result, "hang", "stalled", "rank_failed")
