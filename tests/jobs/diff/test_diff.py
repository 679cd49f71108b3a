"""`diff` on real runs, each of which differs from its twin in one known way."""

import json
import re

import pytest
from support import ampscope, quality
from support.twins import Twins, diff, place_of

ULPS = [f"steps=3+ulp={seed}:2" for seed in (1, 2, 4, 5, 15)]
ROUNDED = ["steps=3+dtype=bf16+recompute=reentrant", "steps=3+layout=fsdp+micro=2:2"]
FAULTY = {
    "steps=3+fault=offset+dtype=bf16": (0, "blocks.1", "forward"),
    "steps=3+fault=backward+at=1+micro=2": (1, "blocks.1.mlp.2", "backward"),
}
FROM_DEFAULTS = {
    "fault=data+at=8": (8, None, "data"),
    "fault=weights+at=9": (9, "head", "weights"),
    "fault=labels+at=5": (5, None, "forward"),
    "fault=nan+at=6": (6, None, "forward"),
    "fault=rate+at=8": (8, None, "optimizer"),
    "init=1+dtype=bf16": (0, "embed", "weights"),
}


@pytest.fixture(scope="module")
def fingerprinted(tmp_path_factory):
    runs = ["steps=3", "steps=3:2", "steps=3+copy=1:2", *ULPS, *ROUNDED, *FAULTY]
    return Twins(tmp_path_factory.mktemp("fingerprinted"), runs, ["--fingerprint", "0:3"])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    runs = [
        "",
        "steps=3:2",
        "random=1+steps=9",
        "dropout=0.1",
        "dropout=0.1+random=1",
        "scale=2:2",
        *FROM_DEFAULTS,
    ]
    return Twins(tmp_path_factory.mktemp("plain"), runs)


def test_equal_runs_are_identical_and_say_what_was_compared(fingerprinted):
    result = fingerprinted.diff("steps=3:2", "steps=3+copy=1:2")
    assert (result["verdict"], result["first"], result["limits"]) == ("identical", None, [])
    compared = {row["what"]: row["steps"] for row in result["compared"]}
    assert compared.items() >= {"batches": 3, "weights": 3, "loss": 3, "modules": 3}.items()
    assert "hook_failed" not in quality(fingerprinted.report("train+steps=3:2"))


def test_fingerprints_leave_the_weights_as_they_are(fingerprinted, plain):
    ours, theirs = (
        [own["weights"] for own in each.facts("train+steps=3:2")] for each in (fingerprinted, plain)
    )
    assert ours == theirs


@pytest.mark.parametrize("run", ULPS)
def test_one_ulp_is_placed_exactly(fingerprinted, run):
    result = fingerprinted.diff("steps=3:2", run)
    assert place_of(result) == fingerprinted.planted(run)
    assert result["verdict"] == "rounding" and result["first"]["error"] < 1e-6


@pytest.mark.parametrize(("run", "least", "most"), [(ROUNDED[0], 1e-3, 2e-2), (ROUNDED[1], 0, 1e-5)])
def test_another_type_or_layout_is_rounding(fingerprinted, run, least, most):
    result = fingerprinted.diff("steps=3", run)
    assert (result["verdict"], result["first"]) == ("rounding", None)
    head = next(row for row in result["modules"] if row["module"] == "head")
    assert head["weights_error"] < 1e-8
    assert all(least <= head[key] <= most for key in ("forward_error", "backward_error", "gradient_error"))


@pytest.mark.parametrize("run", FAULTY)
def test_the_first_module_beyond_rounding_is_named(fingerprinted, run):
    result = fingerprinted.diff("steps=3", run)
    assert result["verdict"] == "different"
    assert tuple(result["first"][key] for key in ("step", "module", "what")) == FAULTY[run]
    assert result["gradient_scale"] is None


def test_no_sample_has_more_than_a_digest(fingerprinted):
    query = "SELECT norm, projections, pooled FROM tensor_digest_records WHERE role = 'batch'"
    batches = fingerprinted.rows("train+steps=3", query)
    assert len(batches) == 3 and not any(map(any, batches))


@pytest.mark.parametrize("run", FROM_DEFAULTS)
def test_default_recordings_say_what_differed_first(plain, run):
    result = plain.diff("", run)
    assert result["verdict"] == "different"
    assert tuple(result["first"][key] for key in ("step", "module", "what")) == FROM_DEFAULTS[run]


def test_a_random_state_counts_only_where_it_has_an_effect(plain):
    unused = plain.diff("", "random=1+steps=9")
    assert unused["verdict"] == "identical" and "Only those that both have" in unused["limits"][0]
    used = plain.diff("dropout=0.1", "dropout=0.1+random=1")
    assert (used["verdict"], used["first"]["step"], used["first"]["what"]) == ("different", 0, "random_state")


def test_a_sum_over_ranks_is_a_wrong_scale(plain):
    result = plain.diff("", "scale=2:2")
    assert (result["verdict"], result["first"]["what"]) == ("different", "reduction")
    assert result["gradient_scale"] == pytest.approx(2, rel=1e-3)
    assert "the number of ranks" in result["first"]["message"]
    assert diff(plain.path("scale=2:2"), plain.path(""))["gradient_scale"] == pytest.approx(0.5, rel=1e-3)


def test_the_page_plots_both_losses(plain):
    paths = plain.path(""), plain.path("fault=labels+at=5")
    page = ampscope("diff", "--format", "html", *paths, expect=1).stdout
    series = re.findall(r'"name":("[^"]*"),"tone":"\w+","shape":"\w+","points":(\[\[.*?\]\])', page)
    assert [(json.loads(name), len(json.loads(points))) for name, points in series[:2]] == [
        (str(path), 12) for path in paths
    ]
