"""Pauses by the frameworks' own clocks, and FLOPs by counts from shapes."""

import pytest
from support import TORCH_PYTHON, ampscope, quality, report, run
from support.whole_runs import WholeRuns, parts_of, verdict_on

pytestmark = pytest.mark.alone

COUNTED = [
    "llama",
    "llama+attention=eager",
    "llama+recomputes=reentrant",
    "llama+recomputes=yes+accumulate=2:2",
    "llama+recomputes=yes+traced=1",
    "convolutions+traced=1",
    "varied_llama",
    "varied_llama+attention=eager",
]
SAFETENSORS = "checkpoints+saver=safetensors+steps=20"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    probe = "from importlib.util import find_spec as f; exit(not (f('transformers') and f('lightning')))"
    if run(TORCH_PYTHON, "-c", probe, expect=None).returncode:
        pytest.skip("needs requirements-frameworks.txt")
    return WholeRuns(tmp_path_factory.mktemp("runs"), ["hugging_face", "lightning", SAFETENSORS, *COUNTED])


def test_the_hugging_face_trainer(runs):
    result, [own] = runs.report("hugging_face"), runs.facts("hugging_face")
    for part in ("evaluation", "checkpoint"):
        assert parts_of(result)[part] / 1e9 == pytest.approx(own[part], rel=0.1)
    [advice] = [each["advice"] for each in result["findings"] if each["cause"] == "evaluation"]
    assert "`eval_steps`" in advice and "hook_failed" not in quality(result)


def test_lightning(runs):
    result, [own] = runs.report("lightning"), runs.facts("lightning")
    assert parts_of(result)["evaluation"] / 1e9 == pytest.approx(own["evaluation"], rel=0.2)
    assert parts_of(result)["checkpoint"] > 0
    [advice] = [each["advice"] for each in result["findings"] if each["cause"] == "evaluation"]
    assert "`val_check_interval`" in advice
    assert "body.layers.0.mlp" in {each["module"] for each in result["modules"]}


def test_safetensors(runs):
    assert verdict_on(runs, SAFETENSORS).ratio == pytest.approx(1, rel=0.35)


@pytest.mark.parametrize("label", COUNTED)
def test_flops_are_those_of_the_shapes(runs, label):
    facts, work = runs.facts(label), runs.report(label)["throughput"]
    assert work["flops_per_step"] == pytest.approx(sum(own["flops"] for own in facts), rel=0.002)
    assert work["tokens_per_step"] == (sum(own.get("tokens", 0) for own in facts) or None)
    if "traced" in label:
        traced = report(runs.folder / f"{label}.files" / "trace.json")["throughput"]
        assert traced["flops_per_step"] == pytest.approx(facts[0]["flops"], rel=0.002)


@pytest.mark.parametrize("label", ["llama+recomputes=reentrant", "llama+recomputes=yes+accumulate=2:2"])
def test_a_recomputed_block_has_its_backward_time(runs, label):
    modules = {each["module"]: each for each in runs.report(label)["modules"]}
    projection = modules["model.layers.0.mlp.up_proj"]
    assert projection["backward_ns"] > projection["forward_ns"] > 0


def test_the_peak_may_be_given(runs):
    result = report(runs.database("llama"), "--peak-tflops", "0.5")
    work = result["throughput"]
    assert work["mfu"] == pytest.approx(work["flops_per_step"] / (result["step_ns"] / 1e9) / 0.5e12)
    for peak in ("0", "nan", "fast"):
        refusal = ampscope("report", runs.database("llama"), "--peak-tflops", peak, expect=2)
        assert "is not a valid peak" in refusal.stderr
