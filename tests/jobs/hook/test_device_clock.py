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
    later = [step["duration_ns"] for step in result["steps"] if step["step"] > 11]
    assert later == [pytest.approx(true_step, rel=0.2)] * 38
    assert result["step_ns"] == pytest.approx(true_step, rel=0.05)
    assert "stalls" not in [each["id"] for each in result["findings"]]
    assert not {"host_times_only", "hook_failed"} & quality(result).keys()
