"""The bundle and its runner. The checks themselves are for a GPU host: see docs/gpu.md."""

import shutil
import tarfile

import pytest
from support import BUILD, ROOT, TORCH_PYTHON, TRAINER, run
from support.null_device import on_null_device

pytestmark = [pytest.mark.alone, pytest.mark.pytorch]


@pytest.mark.skipif(not TRAINER.exists(), reason="needs the trainer")
def test_a_moved_bundle_runs_every_check_even_after_a_failure(tmp_path):
    for folder in ("bin", "lib"):
        (tmp_path / folder).symlink_to(BUILD / folder)
    run(ROOT / "tests" / "gpu" / "prepare", tmp_path)
    bundle = tmp_path / "moved"
    shutil.move(tmp_path / "gpu-bundle", bundle)
    assert any(path.name.startswith("libsqlite3") for path in (bundle / "libraries").iterdir())
    assert sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file()) < 30 * 2**20
    (bundle / "bin" / "ampscope-trainer").write_text("#!/bin/sh\nexit 9\n")

    run(TORCH_PYTHON, bundle / "tests" / "gpu" / "run", "trainer", "doctor", cwd=tmp_path, expect=1)
    table = (tmp_path / "gpu-results" / "results.md").read_text()
    assert "| trainer | FAILED |" in table and "exit code 9" in table
    assert "NVTX ok" in table
    assert sorted(path.name for path in (tmp_path / "gpu-results").iterdir()) == [
        "recordings.tar.gz",
        "results.md",
    ]
    with tarfile.open(tmp_path / "gpu-results" / "recordings.tar.gz") as archive:
        assert {"./trainer/log.txt", "./doctor/log.txt"} <= set(archive.getnames())
    assert not [path for path in bundle.rglob("*") if "null_device" in path.name], "a test double never ships"


@pytest.mark.skipif(not TRAINER.exists(), reason="needs the trainer")
def test_on_the_null_device_a_check_that_needs_hardware_never_passes(tmp_path):
    on_null_device(tmp_path)
    for folder in ("bin", "lib", "tests"):
        (tmp_path / folder).symlink_to(BUILD / folder)
    run(ROOT / "tests" / "gpu" / "prepare", tmp_path)
    command = [TORCH_PYTHON, ROOT / "tests" / "gpu" / "run", "--null-device", "doctor", "pipeline"]
    table = run(*command, cwd=tmp_path, env={"AMPSCOPE_BUILD": str(tmp_path)}, timeout=600).stdout
    assert "the null device" in table
    assert "| doctor | needs a GPU |" in table and "| pipeline | passed |" in table and "bubble" not in table
