"""The hook under Hugging Face Accelerate and Lightning."""

import pytest
from support import TORCH_PYTHON, quality, run
from support.hook import Launch

LOOPS = ["with_accelerate:2", "with_lightning:2"]


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    probe = "from importlib.util import find_spec as f; exit(not (f('accelerate') and f('lightning')))"
    if run(TORCH_PYTHON, "-c", probe, expect=None).returncode:
        pytest.skip(f"{TORCH_PYTHON} lacks the packages of requirements-frameworks.txt")
    flags = {"recorded": (), "bare": None}
    return [Launch(tmp_path_factory.mktemp(name), LOOPS, each) for name, each in flags.items()]


@pytest.mark.parametrize("loop", LOOPS)
def test_steps_skips_and_buckets_are_recorded_and_the_weights_are_the_same(loop, launches):
    recorded, bare = launches
    facts, result = recorded.facts(loop), recorded.report(loop)
    assert [own["weights"] for own in facts] == [own["weights"] for own in bare.facts(loop)]
    assert facts[0]["skipped"]
    assert [(step["rank"], step["outcome"]) for step in result["steps"]] == [
        (rank, "skipped" if step in facts[0]["skipped"] else "applied")
        for rank in (0, 1)
        for step in range(12)
    ]
    assert {"accumulate": "2", "samples_per_step": "32", "dtype": "fp16"}.items() <= result["config"].items()
    assert [
        row["count"] for row in result["bandwidth"] if (row["op"], row["bytes"]) == ("allreduce", 6928)
    ] == [12]
    assert "hook_failed" not in quality(result)
