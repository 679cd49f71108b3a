"""Steps without kernels have the device's times, which the job's own clock confirms."""

from pathlib import Path

import pytest
from support import AMPSCOPE, TORCH_PYTHON, quality, report, run
from support.null_device import on_null_device

pytestmark = pytest.mark.alone

JOB = Path(__file__).with_name("jobs") / "runs_ahead.py"


@pytest.mark.parametrize(
    ("flags", "micro_batches"), [(["--no-cupti"], 1), (["--steps", "20:30"], 1), (["--no-cupti"], 7)]
)
def test_a_host_that_runs_ahead_has_the_steps_of_its_gpu(tmp_path, flags, micro_batches):
    record = [AMPSCOPE, "record", "-o", tmp_path / "run.db", *flags, "--", TORCH_PYTHON, JOB, micro_batches]
    kernel_time = {"NULL_DEVICE_KERNEL_US": str(2000 // micro_batches)}
    true_step = float(run(*on_null_device(tmp_path), *record, env=kernel_time).stdout)
    result = report(tmp_path / "run.db")
    later = [step for step in result["steps"] if step["step"] >= 10]
    assert sum(step["duration_ns"] for step in later) == pytest.approx(40 * true_step, rel=0.02)
    # After each wait the GPU is idle until the host has launched more.
    queued = [step["duration_ns"] for step in later if step["step"] % 10 > 1]
    assert queued == [pytest.approx(result["step_ns"], rel=0.1)] * 32
    assert result["step_ns"] == pytest.approx(true_step, rel=0.1)
    assert "stalls" not in [each["id"] for each in result["findings"]]
    assert not {"host_times_only", "hook_failed"} & quality(result).keys()
