"""The null device, on which PyTorch's CUDA build runs with no GPU. docs/gpu.md describes it."""

import functools
import os
from pathlib import Path

import pytest

from support import BUILD, TORCH_PYTHON, run

LAUNCHER = Path(os.environ.get("AMPSCOPE_NULL_DEVICE", BUILD / "tests" / "lib" / "null-device"))


@functools.cache
def _suits_this_pytorch():
    """Its arithmetic is linked to one PyTorch."""
    script = "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
    torch = Path(run(TORCH_PYTHON, "-c", script).stdout.strip()).resolve()
    arithmetic = LAUNCHER.with_name("libnull_device_arithmetic.so")
    return arithmetic.exists() and str(torch / "lib").encode() in arithmetic.read_bytes()


def on_null_device(folder):
    """A command's prefix. Ranks exchange their data in `folder`."""
    if not (LAUNCHER.exists() and _suits_this_pytorch()):
        pytest.skip("the null device was not built for this PyTorch: it needs the wheels for CUDA 13")
    return ["env", f"TMPDIR={folder}", LAUNCHER]
