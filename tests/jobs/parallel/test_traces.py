"""The same jobs, as torch.profiler shows them."""

import collections

import pytest
from support.layouts import SHAPES, labels_on, parts_of, sent, traffic

pytestmark = pytest.mark.alone

EVERY_LAYOUT = [(device, label) for device in ("cpu", "cuda") for label in labels_on(device)]
EVERY_LAYOUT += [("cpu", "interleaved:2")]
TRACED_STEPS = range(2, 2 + SHAPES.PROFILED_STEPS)
# These leave no mark around some of their collectives, whose purpose the analysis has to infer.
UNMARKED = ("one_f_one_b", "zero1", "zero2", "zero3", "trainer")


def by_operation(totals):
    merged = collections.Counter()
    for (_, op), size in totals.items():
        merged[op] += size
    return merged


@pytest.mark.parametrize(("device", "label"), EVERY_LAYOUT)
def test_operations_sizes_and_marked_purposes_are_the_true_ones(profiled, device, label):
    layout, ranks = parts_of(label)
    # Norms and flags are of one element.
    calls = [call for call in profiled(device).calls(label) if call.bytes > 8]
    for rank in range(ranks):
        for step in TRACED_STEPS:
            found, expected = sent(calls, rank, step), traffic(label, rank)
            assert by_operation(found) == by_operation(expected)
            assert {key for key in found if key[0] or layout not in UNMARKED} <= expected.keys()


@pytest.mark.parametrize(
    ("device", "label"), [each for each in EVERY_LAYOUT if each[1].startswith(("fsdp", "hsdp"))]
)
def test_units_groups_and_sharding_are_those_of_the_recording(recorded, profiled, device, label):
    def kinds(launch):
        calls = [call for call in launch.calls(label) if call.step == 3]
        # FSDP1's marks name no module.
        unit = (lambda call: call.unit) if not label.startswith("fsdp1") else (lambda call: None)
        return collections.Counter((call.rank, call.op, unit(call), call.group, call.ranks) for call in calls)

    assert kinds(profiled(device)) == kinds(recorded(device))
    assert profiled(device).settings(label)[0]["sharding"] == recorded(device).settings(label)[0]["sharding"]


@pytest.mark.parametrize(
    ("device", "label"), [each for each in EVERY_LAYOUT if "pipe" in each[1] or "_f_" in each[1]]
)
def test_each_message_has_its_peer_and_is_sent_before_it_arrives(profiled, device, label):
    launch = profiled(device)
    offsets = dict(launch.rows(label, "SELECT claimed_rank, clock_offset_ns FROM processes"))
    sends, receives = collections.defaultdict(list), collections.defaultdict(list)
    for call in launch.calls(label):
        if call.op == "send":
            sends[call.rank, call.peer].append(call.start + offsets[call.rank])
        else:
            receives[call.peer, call.rank].append(call.end + offsets[call.rank])
    links = {(rank, rank + 1) for rank in range(parts_of(label)[1] - 1)}
    assert sends.keys() == receives.keys() == links | {link[::-1] for link in links}
    for link, starts in sends.items():
        assert len(starts) == len(receives[link]) == SHAPES.CHUNKS * SHAPES.PROFILED_STEPS
        # On a GPU the host only posts them. The processes' clocks agree to within a millisecond.
        assert device == "cuda" or all(start < end + 1e6 for start, end in zip(starts, receives[link]))


def test_without_shapes_a_reduce_scatter_on_gloo_is_still_one(profiled):
    calls = [
        call
        for call in profiled("cpu").calls("fsdp2+variant=no_shapes:2")
        if (call.rank, call.step) == (0, 3)
    ]
    assert collections.Counter((call.op, call.purpose, call.bytes) for call in calls) == {
        ("allgather", "parameters", None): 1 + 2 * SHAPES.BLOCKS,
        ("reducescatter", "gradients", None): 1 + SHAPES.BLOCKS,
    }


def test_a_norm_is_no_activation(profiled):
    calls = [call for call in profiled("cpu").calls("fsdp2+variant=clip:2") if call.op == "allreduce"]
    assert len(calls) == 2 * SHAPES.PROFILED_STEPS
    assert {call.purpose for call in calls} <= {"other", None}
