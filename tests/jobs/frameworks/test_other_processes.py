"""Only processes that train are ranks."""

import pytest
from gpu import titan
from support import AMPSCOPE, TORCH_PYTHON, quality, report, run
from support.frameworks import JOBS
from support.null_device import on_null_device


@pytest.mark.parametrize("kind", ["saver", "server"])
def test_a_process_beside_a_rank_is_none(tmp_path, kind):
    job = [TORCH_PYTHON, titan.TORCHRUN, "--nproc-per-node=2", JOBS / "beside_training.py", kind]
    device = on_null_device(tmp_path) if kind == "server" else []
    run(*device, AMPSCOPE, "record", "-o", "run.db", "--", *job, cwd=tmp_path, env=titan.OFFLINE)
    result = report(tmp_path / "run.db")
    assert [rank["rank"] for rank in result["ranks"]] == [0, 1] and len(result["steps"]) == 2 * 12
    assert not [each for each in result["findings"] if each["severity"] == "critical"]
    assert quality(result)["other_processes"] >= 2 and "rank_claimed_twice" not in quality(result)
