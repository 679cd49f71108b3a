"""Pipelines against the unsplit model, and what the report says of them."""

import re

import numpy as np
import pytest
from support import AMPSCOPE, TRAINER, ampscope, report, run
from support.trainer import assert_close, assert_identical, needs_trainer, part, read_safetensors, train

pytestmark = [pytest.mark.alone, needs_trainer]

CNN = "--model mnist --opt-level O0 --steps 3"


def train_stages(folder, flags, stages, under=()):
    """The weights, gradients and buffers of all stages, and the output."""
    command = [TRAINER, "--nproc", stages, "--device", "cpu", *flags.split(), "--force"]
    output = run(*under, *command, "--save", folder / "stage{rank}").stdout
    saved = {}
    for rank in range(stages):
        own = read_safetensors(folder / f"stage{rank}")
        own = {name: array for name, array in own.items() if not name.startswith(("input", "target"))}
        assert not own.keys() & saved.keys()
        saved |= own
    return saved, output


@pytest.fixture(scope="module")
def unsplit():
    """BatchNorm sees a chunk at a time, so the unsplit model takes the chunks as micro-batches."""
    return train("--batch-norm --opt-level O0 --steps 3 --batch-size 4 --accumulate 6")


@pytest.mark.parametrize(
    ("mode", "balance"), [("always", "1,2,1"), ("except_last", "2,1,1"), ("never", "2,2")]
)
def test_each_checkpoint_mode_has_the_gradients_of_the_unsplit_model(tmp_path, unsplit, mode, balance):
    flags = (
        f"--batch-norm --opt-level O0 --steps 3 --batch-size 12 --chunks 3 --accumulate 2 --checkpoint {mode}"
    )
    saved, output = train_stages(tmp_path, f"{flags} --balance {balance}", balance.count(",") + 1)
    for kind in ("gradient", "weight", "buffer"):
        # BatchNorm cancels the bias before it, whose gradient is only rounding.
        ours, expected = (
            {
                name: array
                for name, array in part(each, kind).items()
                if not re.fullmatch(r"hidden.\.bias", name)
            }
            for each in (saved, unsplit[0])
        )
        assert_close(ours, expected, 1e-4)
    assert re.findall("loss .*", output) == re.findall("loss .*", unsplit[1])


def test_lbfgs_on_stages_found_by_timing_is_that_of_the_unsplit_model(tmp_path):
    flags = f"{CNN} --optimizer lbfgs --steps 1"
    saved, output = train_stages(tmp_path, f"{flags} --balance auto", 2)
    assert re.search(r"^balance (1,3|2,2|3,1)$", output, re.MULTILINE)
    assert_close(part(saved, "weight"), part(train(flags)[0], "weight"), 1e-3)


def test_all_stages_replay_and_recompute_with_the_same_dropout_and_statistics(tmp_path):
    """Only the first stage sees this overflow, since gradients flow towards it."""
    common = "--balance 2,2 --batch-norm --dropout 0.3 --steps 3 --opt-level O2 --optimizer adam"
    fault = "--on-overflow replay --inject nonfinite:rank=0:step=0:attempts=2"
    replayed, output = train_stages(tmp_path, f"{common} --checkpoint always --init-scale 1024 {fault}", 2)
    assert "0 skipped, 2 replays" in output
    assert_identical(replayed, train_stages(tmp_path, f"{common} --checkpoint never --init-scale 256", 2)[0])


FAULTS = [
    (1, 0, "embed", "backward"),
    (3, 1, "block1", "forward"),
    (4, 2, "head", "backward"),
    (6, 1, "block0", "backward"),
]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    flags = "--model transformer --hidden 16 --balance 1,2,2 --steps 8 --init-scale 1024"
    for fault in FAULTS:
        flags += " --inject nonfinite:step={}:rank={}:layer={}:phase={}".format(*fault)
    saved, _ = train_stages(
        folder, flags, 3, [AMPSCOPE, "record", "--locate-overflow", "-o", folder / "run.db", "--"]
    )
    return folder / "run.db", saved, flags


def test_an_overflow_in_one_stage_makes_all_skip_and_is_located_there(recorded, tmp_path):
    path, saved, flags = recorded
    result = report(path)
    skipped = {(each["rank"], each["step"]) for each in result["steps"] if each["outcome"] == "skipped"}
    assert skipped == {(rank, fault[0]) for rank in range(3) for fault in FAULTS}
    overflows = result["amp"]["overflows"]
    assert [(each["step"], *each["ranks"], each["module"], each["pass"]) for each in overflows] == FAULTS
    assert all(np.isfinite(array).all() for array in saved.values())
    assert_identical(saved, train_stages(tmp_path, flags, 3)[0])


def test_the_report_shows_sends_receives_and_the_bubble(recorded):
    result = report(recorded[0])
    assert not result["data_quality"]
    pipeline = result["pipeline"]
    assert (pipeline["stage_count"], pipeline["chunks"], result["config"]["balance"]) == (3, 4, "1,2,2")
    assert pipeline["ideal_bubble_share"] == pytest.approx(2 / 6)
    assert 0 < pipeline["bubble_share"] < 1
    assert [stage["rank"] for stage in pipeline["stages"]] == [0, 1, 2]
    assert all(0 < each["transfer_ns"] <= each["send_ns"] + each["receive_ns"] for each in pipeline["stages"])

    # A chunk is 4 samples of 16 x 16 values. Locating ran each of the four overflows twice more.
    chunks = {row["group"]: row["count"] for row in result["bandwidth"] if row["bytes"] == 4 * 4 * 16 * 16}
    assert chunks == {f"world:{link}": 4 * (8 + 4 * 2) for link in ("0:1", "1:0", "1:2", "2:1")}
    for form in ("text", "html"):
        assert "4 micro-batches and 3 stages, perfect balance would give 33" in " ".join(
            ampscope("report", recorded[0], "--format", form).stdout.split()
        )


def test_a_wrong_balance_lists_the_layers():
    result = run(TRAINER, "--nproc", 2, *CNN.split(), "--balance", "2,3", expect=2)
    assert "--balance adds up to 5, and mnist has 4 layers: conv1 conv2 fc1 fc2" in result.stderr
