"""The bundle and its runner. The checks themselves are for a GPU host: see docs/gpu.md."""

import shutil

import pytest
from support import BUILD, ROOT, TORCH_PYTHON, TRAINER, run


@pytest.mark.skipif(not TRAINER.exists(), reason="needs the trainer")
def test_a_moved_bundle_runs_every_check_even_after_a_failure(tmp_path):
    for folder in ("bin", "lib"):
        (tmp_path / folder).symlink_to(BUILD / folder)
    run(ROOT / "tests" / "gpu" / "prepare", tmp_path)
    bundle = tmp_path / "moved"
    shutil.move(tmp_path / "gpu-bundle", bundle)
    assert any(path.name.startswith("libsqlite3") for path in (bundle / "libraries").iterdir())
    (bundle / "bin" / "ampscope-trainer").write_text("#!/bin/sh\nexit 9\n")

    run(TORCH_PYTHON, bundle / "tests" / "gpu" / "run", "trainer", "doctor", cwd=tmp_path, expect=1)
    table = (tmp_path / "gpu-results" / "results.md").read_text()
    assert "| trainer | FAILED |" in table and "exit code 9" in table
    assert "NVTX ok" in table
