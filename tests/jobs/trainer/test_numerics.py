"""The trainer's gradients and weights, against PyTorch's Python modules and against other runs."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, TORCH_PYTHON, TRAINER, run
from support.trainer import assert_close, assert_identical, needs_trainer, part, train

pytestmark = needs_trainer

SMALL = "--model transformer --hidden 16 --context 8"
STRATEGIES = {
    "ddp": "--bucket-size 4KiB",
    "apex": "--message-size 1000 --allreduce-streams 2",
    "delay": "",
    "flat": "",
    "horovod": "--fusion-threshold 4KiB --cycle-time 0.2",
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """One fp32 process's first step on 12 samples, and the gradients that PyTorch computes for it."""
    saved, _ = train(f"{SMALL} --opt-level O0 --steps 1 --lr 0 --batch-size 12")
    folder = tmp_path_factory.mktemp("reference")
    np.savez(folder / "in.npz", **saved)
    run(TORCH_PYTHON, Path(__file__).with_name("reference_gradients.py"), "in.npz", "out.npz", cwd=folder)
    return saved, dict(np.load(folder / "out.npz"))


@pytest.fixture(scope="module")
def joined():
    """Three steps of one process on the joined batch."""
    return train(f"{SMALL} --opt-level O0 --steps 3 --batch-size 12")[0]


def test_one_process_has_the_gradients_of_pytorch(reference):
    saved, gradients = reference
    assert_close(part(saved, "gradient"), gradients, 1e-5)
    assert (saved["input/0"][:, 1:] == saved["target/0"][:, :-1]).all()


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ("--opt-level O1 --comm-dtype fp16 --init-scale 1024", 0.005),
        ("--opt-level O2 --comm-dtype fp32 --loss-scale 1024 --allreduce flat --predivide 8", 0.005),
        ("--opt-level O3 --dtype bf16 --allreduce delay --retain-buffers", 0.04),
    ],
)
def test_mixed_precision_on_two_ranks_is_near_pytorch(reference, flags, tolerance):
    saved, _ = train(f"{SMALL} --steps 1 --lr 0.5 --batch-size 6 {flags}", ranks=2)
    gradients = part(saved, "gradient")
    assert_close(gradients, reference[1], tolerance)
    assert not np.allclose(gradients["head.weight"], reference[1]["head.weight"], rtol=1e-4, atol=0)

    # Pure half precision has no fp32 weights to update.
    weight = saved["weight/head.weight"]
    assert (weight.view(np.uint32) & 0x1FFF == 0).all() == ("O3" in flags)
    assert_close(
        {"w": weight}, {"w": reference[0]["weight/head.weight"] - 0.5 * gradients["head.weight"]}, 0.005
    )


def test_sgd_follows_its_formula(reference):
    start, first = part(reference[0], "weight"), reference[1]
    saved, _ = train(f"{SMALL} --opt-level O0 --steps 2 --batch-size 12 --lr 0.5 --momentum 0.75")
    second = part(saved, "gradient")
    expected = {
        name: start[name] - 0.5 * first[name] - 0.5 * (0.75 * first[name] + second[name]) for name in start
    }
    assert_close(part(saved, "weight"), expected, 1e-5)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_has_the_gradients_of_one_process(joined, strategy, ranks):
    """With accumulation, and with a replay of every step forced by the last rank alone."""
    retain = "--retain-buffers" if ranks == 3 and strategy in ("ddp", "apex") else ""
    saved, output = train(
        f"{SMALL} --opt-level O0 --steps 3 --batch-size {6 // ranks} --accumulate 2 --check "
        f"--allreduce {strategy} {STRATEGIES[strategy]} {retain} "
        f"--on-overflow replay --inject nonfinite:rank={ranks - 1}:attempts=1",
        ranks,
    )
    assert "0 skipped, 3 replays" in output
    assert_close(part(saved, "gradient"), part(joined, "gradient"), 1e-5)
    assert_close(part(saved, "weight"), part(joined, "weight"), 1e-5)


def test_without_averaging_gradients_are_summed(reference):
    saved, _ = train(f"{SMALL} --opt-level O0 --steps 1 --batch-size 4 --no-average --predivide 2", ranks=3)
    assert_close(part(saved, "gradient"), {name: 3 / 2 * value for name, value in reference[1].items()}, 1e-5)


@pytest.mark.parametrize(
    "flags", ["--opt-level O1 --bucket-size 8KiB", "--opt-level O2 --allreduce apex --message-size 2000"]
)
def test_replays_in_step_0_leave_no_trace(flags):
    """Dropout and BatchNorm must be rewound, and on three ranks the order of the sums must not change."""
    common = f"--steps 4 --dropout 0.2 --batch-norm --accumulate 2 {flags}"
    common += " --growth-interval 0 --on-overflow replay"
    replayed, output = train(f"{common} --init-scale {100 * 2**24}", ranks=3)
    overflows = re.findall(r"step (\d+): overflow", output)
    assert len(overflows) >= 5
    assert set(overflows) == {"0"}

    direct, output = train(f"{common} --init-scale {100 * 2 ** (24 - len(overflows))}", ranks=3)
    assert "0 skipped, 0 replays" in output
    assert part(direct, "buffer")["hidden0.norm.running_mean"].any()
    assert_identical(replayed, direct)


def test_a_skipped_step_leaves_the_weights(reference):
    saved, output = train(f"{SMALL} --steps 2 --init-scale 1e300 --on-overflow replay --max-replays 3")
    assert "2 skipped, 6 replays" in output
    assert_identical(part(saved, "weight"), part(reference[0], "weight"))


def race_test(flags, **options):
    return run(TRAINER, "--mode", "race_test", "--nproc", 2, *flags.split(), **options).stdout


def test_three_streams_do_not_race():
    flags = (
        "--allreduce apex --message-size 1 --trigger-params b --allreduce-streams 3 --no-average --steps 3"
    )
    assert "passed: 0 wrong" in race_test(flags)


def test_an_fp16_gradient_of_2_to_the_15_survives_two_ranks():
    assert "passed: 0 wrong" in race_test("--opt-level O3 --hidden 8 --steps 2")
    # Dividing after the sum loses exactly that value, on each rank in each step.
    assert "FAILED: 4 wrong" in race_test("--opt-level O3 --hidden 8 --steps 2 --predivide 1", expect=1)


def test_the_loss_falls_on_real_text_through_real_overflows():
    saved, output = train(
        f"--model transformer --hidden 32 --layers 1 --batch-size 8 --steps 40 --lr 0.1 --log-every 1 "
        f"--init-scale {2**22} --data {ROOT / 'LICENSE'}",
        ranks=2,
    )
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert output.count(", skipped") >= 2
    assert np.mean(losses[-5:]) < 0.65 * losses[0]
    assert bytes(saved["input/0"][0].tolist()) in (ROOT / "LICENSE").read_bytes()
