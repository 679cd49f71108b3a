"""Compiled jobs and CUDA graphs, by closed formulas, by Dynamo's own counts and by the jobs' own clocks."""

import statistics

import pytest
from support import quality
from support.whole_runs import WholeRuns, parts_of

pytestmark = pytest.mark.alone

COMPILED = [
    "compiled+recomputes=inside+varies=1",
    "compiled+what=function+breaks=1",
    "compiled+what=blocks+recomputes=outside:2",
    "compiled+what=blocks+recomputes=reentrant",
    "compiled+backend=eager",
    "flex+backend=aot_eager",
    "packed+backend=aot_eager",
    "grouped+backend=aot_eager",
    "scaled+backend=aot_eager",
]
COUNTED = [
    *COMPILED,
    "compiles_late",
    *("flex", "packed", "grouped", "scaled", "scaled+version=2", "product_outside", "penalised", "gan"),
]
UNCOUNTED = {
    "own_kernel": "no formula for vendor::fast",
    "own_kernel+backend=aot_eager": "no formula for vendor::fast",
    "packed+through=aten": "the lengths of the sequences in aten::_flash_attention",
    "gan+critic_steps=4": "their steps train different models",
}
RECOMPILING = [
    *("staged", "staged+every=1", "staged+follows_advice=1"),
    *("growing", "growing+follows_advice=1", "captioned"),
]
INDUCTOR = ["inductor", "inductor+what=blocks", "inductor+mode=reduce-overhead"]
CAPTURED = [f"replayed+how={how}" for how in ("passes", "step", "passes+scales=1", "step+scales=1")]
REPLAYED = [*CAPTURED, "replayed+how=callable"]
KERNEL_NS = 2_000_000


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return WholeRuns(tmp_path_factory.mktemp("runs"), [*COUNTED, *UNCOUNTED, *RECOMPILING, "big_heap"])


@pytest.fixture(scope="module")
def on_device(tmp_path_factory):
    """An unrecorded launch, which leaves its graphs in Inductor's cache, and a recorded one.

    Their kernels take so long that a time counts them.
    """
    labels = [*INDUCTOR, *REPLAYED, "replayed+how=eager", "replayed+how=eager+scales=1", COMPILED[1]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        patch.setenv("NULL_DEVICE_KERNEL_US", str(KERNEL_NS // 1000))
        bare = WholeRuns(tmp_path_factory.mktemp("bare"), ["inductor", COMPILED[1]], None, "cuda")
        return bare, WholeRuns(tmp_path_factory.mktemp("recorded"), labels, device="cuda")


@pytest.fixture(scope="module")
def gpu(on_device):
    return on_device[1]


def kernels_of(row):
    return round(row["forward_ns"] / KERNEL_NS), round(row["backward_ns"] / KERNEL_NS)


def findings(result, name):
    return [each for each in result["findings"] if each["id"] == name]


def check_flops(launch, label):
    result, expected = launch.report(label), sum(own["flops"] for own in launch.facts(label))
    assert result["throughput"]["flops_per_step"] == pytest.approx(expected, rel=1e-6)
    assert not quality(result).keys() & {
        "hook_failed",
        "flops_not_counted",
        "target_missing",
        "graph_replays",
    }


@pytest.mark.parametrize("label", COUNTED)
def test_flops_are_those_of_the_formula(runs, label):
    check_flops(runs, label)


@pytest.mark.parametrize("label", INDUCTOR + REPLAYED)
def test_so_are_those_of_inductor_and_of_cuda_graphs(gpu, label):
    check_flops(gpu, label)


@pytest.mark.parametrize("label", UNCOUNTED)
def test_what_cannot_be_counted_has_no_figure_and_a_reason(runs, label):
    result = runs.report(label)
    [note] = [each for each in result["data_quality"] if each["id"] == "flops_not_counted"]
    assert result["throughput"]["flops_per_step"] is None and UNCOUNTED[label] in note["message"]


def test_graphs_caches_and_weights_are_those_of_an_unrecorded_run(on_device):
    for label in ("inductor", COMPILED[1]):
        alone, own = (launch.facts(label)[0] for launch in on_device)
        assert (own["weights"], own["compiled"]) == (alone["weights"], alone["compiled"])
    assert [launch.facts("inductor")[0]["cache_hits"] for launch in on_device] == [0, 1]


def test_compiling_inside_a_counted_pass_leaves_no_profiler_running(runs):
    assert not runs.facts("compiles_late")[0]["is_profiled"]


def test_a_collection_that_sampling_sets_off_is_not_the_jobs(runs):
    result, [own] = runs.report("big_heap"), runs.facts("big_heap")
    start, end = own["collection"]
    [(sampling,)] = runs.rows("big_heap", "SELECT max(sampling_ns) FROM usage_records WHERE step = 9")
    assert end - start < sampling / 1e9 < own["times"][9]
    assert [step["step"] for step in result["slow_steps"] if step["cause"] == "garbage_collection"] in (
        [],
        [8],
    )


@pytest.mark.parametrize(("label", "every"), [("staged", 3), ("staged+every=1", 1)])
def test_the_limit_is_named_with_its_function_guard_step_and_time(runs, label, every):
    result, [own] = runs.report(label), runs.facts(label)
    [finding] = findings(result, "recompiles")
    assert (finding["cause"], finding["severity"], finding["step"]) == ("limit", "warning", 8 * every)
    assert (finding["source"]["function"], finding["source"]["line"]) == ("forward", own["line"])
    assert finding["evidence"] == ["The guard that failed: self.stage == 7"]
    assert "Make it a tensor" in finding["advice"]
    usual = statistics.median(own["times"])
    lost = sum(own["times"][step] - usual for step in range(every, 8 * every + 1, every))
    assert finding["run_cost_ns"] / 1e9 == pytest.approx(lost, rel=0.15)
    assert parts_of(result)["stalls"] >= finding["run_cost_ns"]
    assert "compilation" not in {each["cause"] for each in result["findings"]}


def test_a_guard_that_keeps_failing_is_named_before_the_limit(runs):
    [finding] = findings(runs.report("growing"), "recompiles")
    assert (finding["cause"], finding["severity"], finding["step"]) == ("guard", "warning", 4)
    assert "steps 4, 8, 12, 16" in finding["message"] and "`dynamic=True`" in finding["advice"]
    assert "size mismatch at index 0" in finding["evidence"][0]


@pytest.mark.parametrize("label", ["staged+follows_advice=1", "growing+follows_advice=1"])
def test_following_the_advice_ends_the_recompiling(runs, label):
    assert runs.facts(label)[0]["compiled"]["graphs"] == 1 and not findings(runs.report(label), "recompiles")


def test_a_guard_keeps_no_text_of_the_jobs(runs):
    assert {guard for (guard,) in runs.rows("captioned", "SELECT guard FROM recompile_records")} == {
        "caption == '...'"
    }


def test_each_graph_has_its_kernels(gpu):
    """A block has four products with two gradients each, and the second computes three of them again."""
    regions = {each["region"]: kernels_of(each) for each in gpu.report(INDUCTOR[1])["compiled_regions"]}
    assert regions.pop("(not compiled)") > (0, 0)
    assert regions == {"Mixer forward [0/0]": (4, 8), "Recomputed forward [1/0]": (4, 11)}
    assert gpu.rows(INDUCTOR[2], "SELECT count(*) FROM kernels WHERE graph NOT NULL AND step = 8") == [
        (8 + 19,)
    ]


@pytest.mark.parametrize("label", INDUCTOR[:2])
def test_inductors_kernels_count_for_their_modules(gpu, label):
    """The first graph comes from the cache."""
    modules = {each["module"]: kernels_of(each) for each in gpu.report(label)["modules"]}
    expected = {
        "0.up": (1, 2),
        "0.down": (1, 2),
        "1.block": (4, 11),
        "1.block.up": (1, 3),
        "1.block.down": (1, 2),
    }
    assert {name: modules[name] for name in expected} == expected


@pytest.mark.parametrize("label", REPLAYED)
def test_a_replayed_graph_keeps_its_steps_loss_and_batch(gpu, label):
    result, [own] = gpu.report(label), gpu.facts(label)
    assert [step["loss"] for step in result["steps"]] == pytest.approx(own["losses"])
    assert {step["outcome"] for step in result["steps"]} == {"applied"}
    assert gpu.rows(label, "SELECT DISTINCT samples FROM usage_records WHERE samples AND step > 0") == [(8,)]
    assert "values_not_read" not in quality(result)
    assert gpu.rows(label, "SELECT count(*) FROM kernels WHERE graph NOT NULL AND step = 12") != [(0,)]


@pytest.mark.parametrize("label", CAPTURED)
def test_its_phases_are_those_of_the_same_loop_without_a_graph(gpu, label):
    eager = label.replace("passes", "eager").replace("step", "eager")
    own, plain = (gpu.report(each)["run_time"]["usual_step_ns"] for each in (label, eager))
    # Outside a graph, the hook copies the loss scale with a kernel of its own.
    plain["optimizer"] -= KERNEL_NS * (label == "replayed+how=step+scales=1")
    for phase in ("forward", "backward", "optimizer"):
        assert round(own[phase] / KERNEL_NS) == round(plain[phase] / KERNEL_NS) > 0, phase
