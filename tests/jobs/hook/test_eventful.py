"""Long loops with rare events at any point of a step, against what each loop planned and counted itself."""

import bisect

import pytest
from support import quality
from support.hook import Launch

ON_CPU = [
    *("eventful_ddp:2", "eventful_accumulation:2", "eventful_closure", "eventful_recomputation"),
    *("eventful_compiled", "eventful_fsdp:2", "eventful_tensor_parallel:2"),
]
STEPS = 110


def check_against_its_own_count(launch, loop):
    facts, result = launch.facts(loop)[0], launch.report(loop)
    steps = [step for step in result["steps"] if step["rank"] == 0]
    assert [(step["step"], step["outcome"]) for step in steps] == [
        (step, "skipped" if step in facts["skipped"] else "applied") for step in range(STEPS)
    ]
    of_rank_0 = "JOIN processes p ON p.id = process_id WHERE rank = 0"
    losses = launch.rows(loop, f"SELECT loss FROM update_records {of_rank_0} ORDER BY step")
    if "tensor_parallel" not in loop:
        assert [float(loss) for (loss,) in losses] == pytest.approx(facts["losses"], nan_ok=True)
    query = f"SELECT samples FROM usage_records {of_rank_0} AND samples NOT NULL ORDER BY step"
    assert [count for (count,) in launch.rows(loop, query)] == facts["samples"]
    scheduled = launch.rows(loop, f"SELECT step FROM scheduler_records {of_rank_0} ORDER BY step")
    assert [step for (step,) in scheduled] == sorted(set(range(STEPS)) - set(facts["unscheduled"]))

    query = "SELECT start_ns + duration_ns FROM ranges WHERE rank = 0 AND name = '{}' ORDER BY 1"
    ends = [end for (end,) in launch.rows(loop, query.format("step"))]
    evaluated = [bisect.bisect(ends, end) - 1 for (end,) in launch.rows(loop, query.format("evaluation"))]
    assert evaluated == 3 * facts["evaluated"]
    assert not quality(result).keys() & {"hook_failed", "target_missing"} and not result["open_ranges"]


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    others = ["eventful_inputs", "timed_out", "optimizer_for_each_weight"]
    return Launch(tmp_path_factory.mktemp("eventful"), ON_CPU + others)


@pytest.mark.parametrize("loop", ON_CPU)
def test_steps_losses_batches_and_evaluations_are_those_of_the_loop(on_cpu, loop):
    check_against_its_own_count(on_cpu, loop)


def test_a_batch_is_found_in_whatever_way_it_comes(on_cpu):
    query = "SELECT step, elements, tokens FROM usage_records WHERE elements NOT NULL ORDER BY 1"
    sizes = {step: 2 * (3 + step % 5) for step in range(STEPS)}
    # Step 72 is given embeddings, and step 107 no tensor.
    assert on_cpu.rows("eventful_inputs", query) == [
        (step, size, None if step == 72 else size) for step, size in sizes.items() if step != 107
    ]


def test_an_error_from_the_jobs_signal_handler_reaches_the_job(on_cpu):
    (facts,) = on_cpu.facts("timed_out")
    assert facts["caught"] == facts["raised"] > 50


def test_an_optimizer_for_each_weight_makes_one_step(on_cpu):
    assert on_cpu.report("optimizer_for_each_weight")["step_count"] == 26


def test_an_overflow_is_located_under_recomputation(tmp_path):
    loop = "eventful_recomputation"
    launch = Launch(tmp_path, [loop], flags=["--locate-overflow"])
    check_against_its_own_count(launch, loop)
    assert launch.rows(loop, "SELECT step, module FROM origins") == [(*launch.facts(loop)[0]["skipped"], "1")]


def test_the_backward_pass_is_followed_onto_autograds_own_thread(tmp_path):
    launch = Launch(tmp_path, ["eventful_ddp:2"], device="cuda")
    check_against_its_own_count(launch, "eventful_ddp:2")
    query = "SELECT count(DISTINCT step) FROM collectives WHERE bucket = 0"
    assert launch.rows("eventful_ddp:2", query) == [(STEPS,)]
