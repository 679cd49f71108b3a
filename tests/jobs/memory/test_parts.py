"""What holds a job's memory, against PyTorch's MemTracker and a count from the model's shapes."""

import pytest
from support import ampscope, quality, report
from support.hook import alarms
from support.memory import HungryJobs, line_of

MIB = 1 << 20
WIDTH, WORDS, BLOCKS, TOKENS = 128, 512, 3, 32 * 256
WEIGHTS = 4 * (2 * WORDS * WIDTH + WORDS + BLOCKS * (8 * WIDTH * WIDTH + 7 * WIDTH))
TRACKED = [
    f"tracked+steps=9+blocks={BLOCKS}{rest}"
    for rest in (":2", "+lora=1", "+checkpointed=1", "+bf16=1", "+accumulate=1+width=512+batch=4")
]
FSDP = f"plain+blocks={BLOCKS}+fsdp=1:2"
ACCUMULATING = f"plain+blocks={BLOCKS}+accumulate=4"
SLOW_LEAK = "slow_leak+blocks=1+batch=2+steps=45"
CAUGHT, OWN_HISTORY = "caught+blocks=2+steps=7", "own_history+blocks=2+steps=21"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    labels = [*TRACKED, FSDP, ACCUMULATING, SLOW_LEAK, CAUGHT, OWN_HISTORY]
    return HungryJobs(tmp_path_factory.mktemp("parts"), labels)


def parts_of(result, key="bytes"):
    return {part["name"]: part[key] for part in result["memory"]["parts"]}


@pytest.mark.parametrize("label", TRACKED)
def test_the_parts_are_those_of_memtracker(jobs, label):
    result = jobs.report(label)
    memory, parts, most = result["memory"], parts_of(result), parts_of(result, "most_bytes")
    facts = jobs.facts(label)[memory["rank"]]
    tracker = facts["tracker"]
    expected = {"parameters": "PARAM", "gradients": "GRAD", "optimizer": "OPT", "activations": "ACT"}
    for name, key in expected.items():
        assert most[name] == pytest.approx(tracker[key], rel=0.02), (name, most, tracker)
    assert sum(parts.values()) == memory["split_bytes"] == pytest.approx(facts["peak"], rel=0.02)
    assert not facts["keeps_history"] and not quality(result).keys() & {"hook_failed", "memory_not_traced"}


def test_fsdp_has_its_shards_and_the_weights_that_are_gathered(jobs):
    result = jobs.report(FSDP)
    parts, most = parts_of(result), parts_of(result, "most_bytes")
    root, block = 4 * (2 * WORDS * WIDTH + WORDS), 4 * (8 * WIDTH * WIDTH + 7 * WIDTH)
    assert parts["optimizer"] == pytest.approx(WEIGHTS, rel=0.02)
    assert parts["parameters"] == pytest.approx(WEIGHTS / 2 + root, rel=0.02)
    assert most["parameters"] == pytest.approx(WEIGHTS / 2 + root + block, rel=0.02)
    assert most["gradients"] == pytest.approx(root + BLOCKS * block / 2, rel=0.02)
    # Each block keeps its input, its norm's output and two wide tensors. The loss has the logits twice.
    assert most["activations"] == pytest.approx(
        4 * TOKENS * ((10 * BLOCKS + 1) * WIDTH + 2 * WORDS), rel=0.02
    )
    assert result["memory"]["split_bytes"] == pytest.approx(jobs.facts(FSDP)[0]["peak"], rel=0.02)
    assert [rank["rank"] for rank in result["memory"]["ranks"]] == [0, 1]


def test_activations_go_by_module_and_the_peak_has_its_place(jobs):
    result = jobs.report(ACCUMULATING)
    memory = result["memory"]
    modules = {each["module"]: each["activation_bytes"] for each in memory["modules"]}
    assert modules["blocks.1"] == pytest.approx(4 * TOKENS * 10 * WIDTH, rel=0.02)
    assert modules["blocks.1.up"] == modules["head"] == 4 * TOKENS * WORDS
    assert (memory["phase"], memory["module"]) == ("backward", "head")
    assert parts_of(result)["gradients"] == pytest.approx(WEIGHTS, rel=0.02)
    assert memory["room_bytes"] == 1024 * MIB and memory["out_of_memory"] is None


def test_the_page_shows_a_step_and_the_run(jobs):
    page = ampscope("report", "--format", "html", jobs.database(ACCUMULATING)).stdout
    assert "Memory over step 2" in page and "Memory of the rank that uses the most" in page


def test_a_leak_is_named_while_the_job_still_fits(jobs):
    growth = alarms(jobs.report(SLOW_LEAK))["memory_growth"]
    assert growth["source"]["line"] == line_of("# The slow leak.")
    assert "2.00 MiB per step" in growth["message"] and "fp32 [512, 1024]" in growth["message"]
    assert jobs.report(SLOW_LEAK)["memory"]["largest_micro_batch"] is None


def test_an_error_that_the_job_catches_is_no_failure(jobs):
    result = jobs.report(CAUGHT)
    assert result["ending"]["state"] == "finished" and "rank_failed" not in alarms(result)
    assert result["memory"]["out_of_memory"] is None
    assert result["memory"]["ranks"][0]["caught_failures"] == 2


def test_the_hook_keeps_nothing_of_a_pass_that_failed(jobs):
    """It may hold a few small samples. The pass had most of a GiB."""
    assert [left // MIB for left in jobs.facts(CAUGHT)[0]["left_by_failures"]] == [0, 0]


def test_the_jobs_own_history_is_left_alone_and_its_snapshot_is_read(jobs):
    [facts] = jobs.facts(OWN_HISTORY)
    assert facts["keeps_history"] and "memory_not_traced" in quality(jobs.report(OWN_HISTORY))
    memory = report(jobs.folder / "own.pickle")["memory"]
    assert memory["peak_bytes"] == facts["requested_peak"]
    assert memory["lines"][0]["line"] == line_of("functional.gelu")
