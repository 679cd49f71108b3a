"""What a loop of one's own may do with Megatron-Core's schedules, and Megatron-LM does not."""

import json
from pathlib import Path

import pytest
from support import AMPSCOPE, TORCH_PYTHON, report, run
from support.null_device import on_null_device

JOB = Path(__file__).resolve().parent / "jobs" / "megatron_losses.py"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("megatron")
    command = *on_null_device(folder), AMPSCOPE, "record", "-o", "run.db", "--", TORCH_PYTHON, JOB
    output = run(*command, cwd=folder, env={"GLOO_SOCKET_IFNAME": "lo"}, timeout=120).stdout
    return report(folder / "run.db"), json.loads(output.splitlines()[-1])


def test_the_loss_is_read_in_every_shape_and_is_absent_if_it_has_no_name(recorded):
    result, logged = recorded
    losses = {each["step"]: each["loss"] for each in result["losses"]}
    assert losses == pytest.approx(dict(enumerate(logged[:-1])), rel=1e-5)


def test_forward_passes_alone_are_an_evaluation_even_with_gradients_on(recorded):
    result, _ = recorded
    parts = {part["name"]: part["ns"] for part in result["run_time"]["parts"]}
    assert parts["evaluation"] > 0
    assert result["throughput"]["tokens_per_step"] == 16
