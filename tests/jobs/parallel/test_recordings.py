"""What the hook records of real sharded and model-parallel jobs."""

import collections

import pytest
from support.layouts import SCHEDULES, SHAPES, UNITS, WEIGHTS, labels_on, parts_of, sent, traffic

pytestmark = pytest.mark.alone

EVERY_LAYOUT = [(device, label) for device in ("cpu", "cuda") for label in labels_on(device)]
EVERY_LAYOUT += [("cpu", "interleaved:2")]
every_layout = pytest.mark.parametrize(("device", "label"), EVERY_LAYOUT)
UPDATES = """SELECT step, outcome, scale, next_scale, loss FROM update_records u
    JOIN processes p ON p.id = u.process_id WHERE claimed_rank = {} ORDER BY u.id"""


def check_steps(launch, label, skipped=()):
    for rank, facts in enumerate(launch.facts(label)):
        updates = launch.rows(label, UPDATES.format(rank))
        assert [update[:2] for update in updates] == [
            (step, "skipped" if step in skipped else "applied") for step in range(SHAPES.STEPS)
        ]
        if "losses" in facts:
            # Only a pipeline's last stage has one.
            losses = [loss and pytest.approx(loss, rel=1e-5) for loss in facts["losses"]]
            assert [update[4] for update in updates] == losses
    assert not launch.rows(label, "SELECT note, message FROM quality_records")


def check_traffic(launch, label):
    calls = launch.calls(label)
    assert not [call for call in calls if call.open]
    # A pipeline's first step also sends the shapes.
    for rank in range(parts_of(label)[1]):
        for step in range(1, SHAPES.STEPS):
            assert sent(calls, rank, step) == traffic(label, rank)


@every_layout
def test_steps_outcomes_and_losses_are_the_loops_own(recorded, device, label):
    check_steps(recorded(device), label)


@every_layout
def test_each_step_sends_what_the_shapes_give(recorded, device, label):
    check_traffic(recorded(device), label)


@pytest.mark.parametrize(
    ("device", "label"),
    [*EVERY_LAYOUT, ("cpu", "tensor+variant=compiled:2"), ("cpu", "zero2+dtype=fp16+accumulate=2:2")],
)
def test_the_weights_are_those_of_a_job_without_record(recorded, profiled, device, label):
    with_hook, without = (
        [own["weights"] for own in each(device).facts(label)] for each in (recorded, profiled)
    )
    assert with_hook == without


@every_layout
def test_every_step_has_its_phases(recorded, device, label):
    query = """SELECT s.process_id, s.value, group_concat(DISTINCT n.text) FROM range_records s
        JOIN range_records r ON r.process_id = s.process_id
            AND r.start_ns >= s.start_ns AND r.end_ns <= s.end_ns
        JOIN strings n ON n.id = r.name_id AND n.text IN ('forward', 'backward', 'optimizer')
        WHERE s.name_id = (SELECT id FROM strings WHERE text = 'step') GROUP BY 1, 2"""
    phases = [sorted(names.split(",")) for *_, names in recorded(device).rows(label, query)]
    assert phases == [["backward", "forward", "optimizer"]] * (SHAPES.STEPS * parts_of(label)[1])


@every_layout
def test_all_members_of_a_group_see_each_of_its_collectives(recorded, device, label):
    launch = recorded(device)
    members = {}
    for name, text in launch.rows(label, "SELECT name, members FROM group_records"):
        first, _, rest = text.partition("-")
        last, _, step = rest.partition("/")
        members[name] = list(range(int(first), int(last or first) + 1, int(step or 1)))
    seen = collections.defaultdict(list)
    for call in launch.calls(label):
        seen[call.group, call.sequence].append(call)
    for (group, _), calls in seen.items():
        name, *ends = group.split(":")
        if ends:
            sender, receiver = int(ends[0]), int(ends[1])
            expected = {(members[name][sender], "send", receiver), (members[name][receiver], "recv", sender)}
        else:
            expected = {(rank, calls[0].op, None) for rank in members[name]}
        assert sorted((call.rank, call.op, call.peer) for call in calls) == sorted(expected)
        assert len({(call.bytes, call.purpose, call.unit) for call in calls}) == 1


@every_layout
def test_the_settings_describe_the_job(recorded, device, label):
    layout, ranks = parts_of(label)
    expected = dict.fromkeys(("sharding", "fsdp_units", "reshard_after_forward", "overlap_comm", "stages"))
    expected.update(framework="none", dtype="fp32", accumulate="1")
    if "sdp" in layout:
        sharding = "fsdp1" if layout == "fsdp1" else "fsdp2"
        expected.update(sharding=sharding, fsdp_units=str(len(UNITS)), reshard_after_forward="1")
    elif layout in SCHEDULES:
        expected.update(stages=str(ranks), chunks=str(SHAPES.CHUNKS), schedule=SCHEDULES[layout])
        expected.update(virtual_stages=str(ranks * 2 if layout == "interleaved" else ranks))
    elif layout.startswith("zero"):
        expected.update(framework="deepspeed", sharding=layout, overlap_comm=str(int(layout == "zero3")))
        expected.update(samples_per_step=str(SHAPES.BATCH * ranks))
    elif layout == "trainer":
        expected.update(framework="transformers", samples_per_step=str(SHAPES.BATCH * ranks))
    for settings in recorded(device).settings(label):
        assert {key: settings.get(key) for key in expected} == expected


@pytest.mark.parametrize(("device", "label"), [each for each in EVERY_LAYOUT if "sdp" in each[1]])
def test_fsdps_collectives_name_their_unit(recorded, device, label):
    calls = [call for call in recorded(device).calls(label) if (call.rank, call.step) == (0, 2)]
    blocks = [f"blocks.{index}" for index in range(SHAPES.BLOCKS)]
    last = "allreduce" if label.startswith("hsdp") else "reducescatter"
    assert [call.unit for call in calls if call.op == last] == [*reversed(blocks), "(root)"]
    if label != "hsdp:2":
        assert [call.unit for call in calls if call.op == "allgather"] == [
            "(root)",
            *blocks,
            *reversed(blocks),
        ]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_groups_take_the_names_of_their_meshs_dimensions(recorded, device):
    def groups_of_rank_1(label):
        query = """SELECT name, description, members FROM group_records g
            JOIN processes p ON p.id = g.process_id WHERE claimed_rank = 1 ORDER BY g.id"""
        return sorted({name: tuple(rest) for name, *rest in recorded(device).rows(label, query)}.values())

    assert groups_of_rank_1("fsdp_tensor:4") == [
        ("default_pg", "0-3"),
        ("mesh_dp", "1-3/2"),
        ("mesh_tp", "0-1"),
    ]
    # This one is the default group.
    tensor = next(label for label in labels_on(device) if label.startswith("tensor:"))
    assert groups_of_rank_1(tensor) == [("mesh_tp", f"0-{parts_of(tensor)[1] - 1}")]


def test_fsdp2_with_its_options(recorded):
    label, launch = "fsdp2+dtype=bf16+variant=no_reshard+accumulate=2:2", recorded("cpu")
    check_steps(launch, label)
    expected = {"dtype": "bf16", "comm_dtype": "fp32", "reshard_after_forward": "0", "accumulate": "2"}
    assert launch.settings(label)[0].items() >= expected.items()
    assert sent(launch.calls(label), 0, 3) == {
        ("parameters", "allgather"): 2 * WEIGHTS * 2,
        ("gradients", "reducescatter"): 2 * WEIGHTS * 4,
    }


@pytest.mark.parametrize(
    ("label", "dtype"), [("fsdp1+dtype=bf16+variant=clip:2", "bf16"), ("fsdp2+variant=clip:2", "fp32")]
)
def test_the_norm_of_sharded_gradients_is_no_gradient(recorded, label, dtype):
    launch = recorded("cpu")
    assert launch.settings(label)[0]["dtype"] == dtype
    norms = [call for call in launch.calls(label) if (call.rank, call.op) == (0, "allreduce")]
    assert [(call.step, call.purpose) for call in norms] == [(step, "other") for step in range(SHAPES.STEPS)]


def test_a_schedule_that_splits_the_backward_pass(recorded):
    launch = recorded("cpu")
    check_steps(launch, "zero_bubble:2")
    check_traffic(launch, "zero_bubble:2")
    assert {settings["accumulate"] for settings in launch.settings("zero_bubble:2")} == {"1"}


def test_compiled_tensor_parallelism_keeps_its_graph_and_shows_its_collectives(recorded, profiled):
    label = "tensor+variant=compiled:2"
    assert [each("cpu").facts(label)[0]["graphs"] for each in (recorded, profiled)] == [1, 1]
    check_steps(recorded("cpu"), label)
    # The graph does not say what they are for.
    assert sent(recorded("cpu").calls(label), 0, 3) == {(None, "allreduce"): sum(traffic(label, 0).values())}


def test_weights_that_dtensor_alone_shards_are_no_activations(recorded):
    size = 4 * SHAPES.WIDTH**2
    assert sent(recorded("cpu").calls("sharded_by_dtensor:2"), 0, 3) == {
        ("parameters", "allgather"): size,
        ("gradients", "reducescatter"): size,
    }


@pytest.mark.parametrize(
    ("device", "label", "first_scale"),
    [
        ("cpu", "zero0+dtype=fp16:2", 256),
        ("cpu", "zero1+dtype=fp16+variant=own_backward+accumulate=2:2", 256),
        ("cpu", "zero2+dtype=fp16+accumulate=2:2", 256),
        ("cpu", "zero3+dtype=fp16:2", 256),
        ("cuda", "zero0+dtype=fp16+variant=autocast:2", 65536),
    ],
)
def test_a_step_that_deepspeed_skips_is_a_step(recorded, device, label, first_scale):
    launch, overflowing = recorded(device), 3
    check_steps(launch, label, skipped=[overflowing])
    scales = [first_scale if step <= overflowing else first_scale / 2 for step in range(SHAPES.STEPS + 1)]
    updates = launch.rows(label, UPDATES.format(0))
    assert [update[2:4] for update in updates] == list(zip(scales, scales[1:]))
    expected = {"dtype": "fp16", "loss_scale": "dynamic", "accumulate": "2" if "accumulate" in label else "1"}
    assert launch.settings(label)[0].items() >= expected.items()
    amp = launch.report(label)["amp"]
    assert (amp["skipped"], amp["final_scale"]) == (1, first_scale / 2)


def test_deepspeed_in_bf16_has_no_scale(recorded):
    launch, label = recorded("cpu"), "zero2+dtype=bf16:2"
    check_steps(launch, label)
    assert launch.settings(label)[0]["dtype"] == "bf16"
    assert {update[2] for update in launch.rows(label, UPDATES.format(0))} == {None}


def test_the_outermost_framework_is_the_one_named(recorded):
    launch, label = recorded("cpu"), "trainer_zero2+accumulate=2:2"
    check_steps(launch, label)
    expected = {"framework": "transformers", "sharding": "zero2", "accumulate": "2"}
    assert launch.settings(label)[0].items() >= expected.items()
    assert launch.settings("under_megatron:2")[0]["framework"] == "unknown"
