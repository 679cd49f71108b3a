"""Steps that native code repeats, against the same steps as the hook's Python marks them."""

import runpy

import pytest
from support import ROOT
from support.hook import Launch, rows

ON_CPU = [
    *("eventful_ddp:2", "eventful_accumulation:2", "eventful_closure", "eventful_recomputation"),
    *("eventful_compiled", "eventful_fsdp:2", "eventful_tensor_parallel:2", "eventful_inputs"),
]
LOCATED = ["eventful_recomputation"]
ON_NULL_DEVICE = ["eventful_ddp:2"]
STEPS = 110

# Each of these takes the id of a process. Waits and garbage collections come as chance has it.
RECORDS = {
    "the order of beginnings and ends": """
        WITH own AS (SELECT r.*, text FROM range_records r JOIN strings s ON s.id = name_id
                     WHERE process_id = {0} AND domain_id = (SELECT id FROM strings WHERE text = 'ampscope')
                     AND text NOT IN ('blocked', 'garbage_collection'))
        SELECT edge, text, value FROM (
            SELECT start_ns AS time, 'begins' AS edge, text, value FROM own
            UNION ALL SELECT end_ns, iif(open, 'stays open', 'ends'), text, value FROM own
            UNION ALL SELECT start_ns, 'launched', op, sequence FROM collective_call_records
                      WHERE process_id = {0} AND witness = 'annotation'
        ) ORDER BY time""",
    "collectives": """SELECT op, bytes, dtype_id, sequence, ranks, bucket, purpose, unit_id, timing, open
                      FROM collective_call_records WHERE process_id = {0} AND witness = 'annotation'
                      ORDER BY start_ns""",
    "updates": """SELECT step, attempt, scaler, outcome, scale, next_scale, loss, weights_changed,
                  skipped_by_id, gradient_norm, clipped
                  FROM update_records WHERE process_id = {0} ORDER BY id""",
    "overflows": "SELECT step, scaler FROM overflow_records WHERE process_id = {0} ORDER BY id",
    "schedulers": "SELECT step, scaler FROM scheduler_records WHERE process_id = {0} ORDER BY id",
    "batches": """SELECT step, samples, elements, tokens, padding, flops FROM usage_records
                  WHERE process_id = {0} ORDER BY id""",
    "gradients": "SELECT step, parameter FROM gradient_records WHERE process_id = {0} ORDER BY id",
    "origins": """SELECT step, module, pass, value, op, micro_batch, position FROM origin_records
                  WHERE process_id = {0} ORDER BY id""",
    "layers": """SELECT step, module, activation, gradient FROM layer_records
                 WHERE process_id = {0} ORDER BY id""",
    "notes": "SELECT note, count FROM quality_records WHERE process_id = {0} ORDER BY note",
}


def launch_both_ways(folder, loops, others=(), **options):
    both = [f"{way}{loop}" for loop in loops for way in ("", "plainly_")]
    return Launch(folder, [*both, *others], **options)


def records_of(launch, facts):
    database = launch.folder / "all.db"
    ((process,),) = rows(database, f"SELECT id FROM processes WHERE pid = {facts['pid']}")
    return {name: rows(database, query.format(process)) for name, query in RECORDS.items()}


def check_same_either_way(launch, loop):
    """Returns the last rank's records."""
    for repeated, plain in zip(launch.facts(loop), launch.facts(f"plainly_{loop}"), strict=True):
        assert plain["watched_steps"] == list(range(STEPS))
        assert len(repeated["watched_steps"]) < STEPS / 2, "the routine hardly ran"
        assert repeated["weights"] == plain["weights"]
        ours, theirs = records_of(launch, repeated), records_of(launch, plain)
        for name in RECORDS:
            assert ours[name] == theirs[name], name
        assert [update[0] for update in ours["updates"]] == list(range(STEPS))
        assert "hook_failed" not in dict(ours["notes"])
    return ours


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return launch_both_ways(
        tmp_path_factory.mktemp("routine"), ON_CPU, ["timed_out", "optimizer_for_each_weight"]
    )


@pytest.mark.parametrize("loop", ON_CPU)
def test_a_recording_is_the_same_with_a_routine_as_without(on_cpu, loop):
    records = check_same_either_way(on_cpu, loop)
    assert bool(records["collectives"]) == (":" in loop)


def test_a_batch_that_comes_in_another_way_ends_the_repeating(on_cpu):
    watched = set(on_cpu.facts("eventful_inputs")[0]["watched_steps"])
    assert watched >= {30, 68, 72, 107} and not watched & {29, 67, 71, 106}


def test_an_error_from_the_jobs_signal_handler_reaches_the_job(on_cpu):
    (facts,) = on_cpu.facts("timed_out")
    assert facts["caught"] == facts["raised"] > 50


def test_a_step_with_very_many_optimizers_is_not_learnt(on_cpu):
    assert on_cpu.facts("optimizer_for_each_weight")[0]["watched_steps"] == list(range(26))


def test_overflows_are_located_in_repeated_steps_too(tmp_path):
    launch = launch_both_ways(tmp_path, LOCATED, flags=["--locate-overflow"])
    records = check_same_either_way(launch, LOCATED[0])
    assert [origin[:2] for origin in records["origins"]] == [(records["overflows"][0][0], "1")]


def test_a_routine_follows_the_backward_pass_onto_autograds_own_thread(tmp_path):
    launch = launch_both_ways(tmp_path, ON_NULL_DEVICE, device="cuda")
    assert check_same_either_way(launch, ON_NULL_DEVICE[0])["collectives"]


def test_a_routine_stops_at_every_step_that_is_looked_into():
    sampling = runpy.run_path(ROOT / "tracer" / "hook" / "ampscope" / "_sampling.py")
    kinds = [sampling[name] for name in ("is_sampled", "is_deeply_sampled", "times_modules", "counts_flops")]
    stops = [step for step in range(1, 3001) if any(is_of_kind(step) for is_of_kind in kinds)]
    for step in range(1, 3001):
        assert step + sampling["ordinary_steps_from"](step) == next(stop for stop in stops if stop >= step)
