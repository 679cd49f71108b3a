"""Jobs that run torch.profiler themselves, on the null device."""

import pytest
from support import quality
from support.hook import AMP_FINDINGS, Launch, alarms

LOOPS = ["with_own_profiler", "profiled_from_the_start", "profiled_on_newer_cupti"]
TRACED = {3, 4, 8, 9}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return Launch(tmp_path_factory.mktemp("recorded"), LOOPS, device="cuda")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return Launch(tmp_path_factory.mktemp("bare"), LOOPS, flags=None, device="cuda")


@pytest.mark.parametrize("loop", LOOPS)
def test_its_traces_hold_the_same_gpu_events_as_without_record(loop, recorded, bare):
    [ours], [theirs] = recorded.facts(loop), bare.facts(loop)
    assert len(theirs["traces"]) >= 2 and all(theirs["traces"])
    assert (ours["traces"], ours["weights"]) == (theirs["traces"], theirs["weights"])


@pytest.mark.parametrize("loop", LOOPS)
def test_the_other_steps_have_their_kernels(loop, recorded):
    result = recorded.report(loop)
    split = {step["step"] for step in result["steps"] if step["compute_ns"]}
    assert split >= {6, 11, 12, 13} and not split & TRACED
    assert "cupti_lent" in quality(result)
    assert not quality(result).keys() & {"hook_failed", "cupti_displaced", "cupti_unavailable"}


def test_traced_steps_keep_their_outcome_and_norm_and_lack_their_loss(recorded):
    result = recorded.report("with_own_profiler")
    steps = result["steps"]
    assert [step["outcome"] for step in steps] == ["skipped" if n == 4 else "applied" for n in range(14)]
    assert all(step["gradient_norm"] > 0 for step in steps if step["step"] != 4)
    assert {step["step"] for step in steps if step["loss"] is None} == TRACED
    assert "values_not_read" in quality(result) and not alarms(result).keys() & AMP_FINDINGS
