"""The operators that the null device cannot simply hand to the CPU."""

import json
from pathlib import Path

import pytest
from support import TORCH_PYTHON, run
from support.null_device import on_null_device


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    command = *on_null_device(folder), TORCH_PYTHON, Path(__file__).with_name("operators.py")
    # With an empty cache, erfinv has to be compiled.
    return json.loads(run(*command, env={"PYTORCH_KERNEL_CACHE_PATH": str(folder)}).stdout)


@pytest.mark.parametrize(
    ("operator", "tolerance"),
    [
        ("erfinv", 1e-5),
        ("rms_norm", 1e-5),
        ("rms_norm_without_weight", 1e-5),
        ("rms_norm_in_bf16", 1e-2),
        ("attention_that_prefers_cudnn", 1e-2),
    ],
)
def test_results_and_gradients_are_the_cpus(errors, operator, tolerance):
    assert errors[operator] < tolerance
