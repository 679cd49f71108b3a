"""What the report makes of those jobs, from a recording and from a trace."""

import collections

import pytest
from support import quality
from support.layouts import SHAPES, labels_on, parts_of, traffic

pytestmark = pytest.mark.alone

EVERY_LAYOUT = [(device, label) for device in ("cpu", "cuda") for label in labels_on(device)]
every_layout = pytest.mark.parametrize(("device", "label"), EVERY_LAYOUT)


def layout_of(label):
    layout, ranks = parts_of(label)
    if layout == "hsdp":
        return "data 2 x FSDP 2" if ranks == 4 else "data 2"
    if layout == "fsdp_tensor":
        return "FSDP 2 x tensor 2" if ranks == 4 else "FSDP 2"
    words = {
        "fsdp1": "FSDP",
        "fsdp2": "FSDP",
        "gpipe": "pipeline",
        "one_f_one_b": "pipeline",
        "trainer": "data",
    }
    return f"{words.get(layout, layout.replace('zero', 'ZeRO-'))} {ranks}"


def check_communication(result, label):
    ranks = parts_of(label)[1]
    expected = collections.Counter()
    for rank in range(ranks):
        for (purpose, _), size in traffic(label, rank).items():
            expected[purpose] += size / ranks
    found = {row["purpose"]: row["bytes"] for row in result["communication"] if row["purpose"] != "other"}
    assert found == pytest.approx(dict(expected))


@every_layout
def test_a_recording_gives_the_layout_the_steps_and_the_purposes(recorded, device, label):
    result = recorded(device).report(label)
    assert result["layout"] == layout_of(label)
    assert [(step["rank"], step["step"], step["outcome"]) for step in result["steps"]] == [
        (rank, step, "applied") for rank in range(parts_of(label)[1]) for step in range(SHAPES.STEPS)
    ]
    check_communication(result, label)
    assert not {"collectives_unmatched", "collectives_without_kernel"} & quality(result).keys()


@every_layout
def test_a_trace_gives_the_same_purposes(profiled, device, label):
    result = profiled(device).report(label)
    check_communication(result, label)
    # Only the hook can tell ZeRO's stages 1 and 2 apart.
    if not label.startswith(("zero1", "zero2")):
        assert result["layout"] == layout_of(label)


@pytest.mark.parametrize("source", ["recorded", "profiled"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_groups_of_a_mesh_have_their_roles(request, source, device):
    groups = request.getfixturevalue(source)(device).report("fsdp_tensor:4")["groups"]
    roles = {tuple(group["ranks"]): group["role"] for group in groups if len(group["ranks"]) == 2}
    assert roles == {(0, 1): "tensor", (2, 3): "tensor", (0, 2): "sharded", (1, 3): "sharded"}


@pytest.mark.parametrize(
    ("label", "rank"),
    [
        ("tensor+late=1+phase=forward+steps=14:2", 1),
        ("fsdp_tensor+late=2+phase=backward+steps=14+ms=200:4", 2),
    ],
)
def test_a_late_rank_is_named(recorded, label, rank):
    """Its cost depends on the machine's load, and is left to bench_layouts.py."""
    stragglers = [each for each in recorded("cpu").report(label)["findings"] if each["id"] == "straggler"]
    assert stragglers and stragglers[0]["rank"] == rank
