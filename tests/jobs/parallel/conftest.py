import functools

import pytest
from support.layouts import Layouts, labels_on

# Jobs beside the layouts, and whether the profiler traces them too.
EXTRAS = {
    "cpu": {
        "fsdp2+dtype=bf16+variant=no_reshard+accumulate=2:2": False,
        "fsdp1+dtype=bf16+variant=clip:2": False,
        "fsdp2+variant=clip:2": True,
        "fsdp2+variant=no_shapes:2": True,
        "tensor+variant=compiled:2": True,
        "interleaved:2": True,
        "zero_bubble:2": False,
        "zero0+dtype=fp16:2": False,
        "zero1+dtype=fp16+variant=own_backward+accumulate=2:2": False,
        "zero2+dtype=fp16+accumulate=2:2": True,
        "zero3+dtype=fp16:2": False,
        "zero2+dtype=bf16:2": False,
        "trainer_zero2+accumulate=2:2": False,
        "every_collective:2": True,
        "never_awaited:2": False,
        "sharded_by_dtensor:2": False,
        "under_megatron:2": False,
        "tensor+late=1+phase=forward+steps=14:2": False,
        "fsdp_tensor+late=2+phase=backward+steps=14+ms=200:4": False,
    },
    "cuda": {
        "zero0+dtype=fp16+variant=autocast:2": False,
        "every_collective:2": True,
        "beside_gloo:2": False,
    },
}


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    @functools.cache
    def on(device):
        return Layouts(tmp_path_factory.mktemp("recorded"), [*labels_on(device), *EXTRAS[device]], device)

    return on


@pytest.fixture(scope="session")
def profiled(tmp_path_factory):
    """These run without `record`, so they also give the weights to compare with."""

    @functools.cache
    def on(device):
        labels = [*labels_on(device), *(label for label, traced in EXTRAS[device].items() if traced)]
        return Layouts(tmp_path_factory.mktemp("profiled"), labels, device, recorded=False)

    return on
