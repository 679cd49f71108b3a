"""The vision models and the optimizers, against torchvision and torch.optim."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import AMPSCOPE, TORCH_PYTHON, report, run
from support.trainer import assert_close, assert_identical, losses_in, needs_trainer, part, train

pytestmark = needs_trainer

MODELS = {"resnet18": "resnet18", "resnet50": "resnet50", "densenet": "densenet121"}
ONE_PASS = "--image-size 64 --batch-size 2 --opt-level O0 --steps 1 --lr 0 --momentum 0 --threads 1"
MNIST = "--model mnist --batch-size 8"
LBFGS = "--model mnist --batch-size 4 --steps 1 --optimizer lbfgs --lr 0.2 --lbfgs-iterations 6"
LBFGS += " --lbfgs-history 3 --lbfgs-max-move 1e9"


@pytest.fixture(scope="module")
def start():
    """The small CNN's first weights and batch."""
    return train(f"{MNIST} --opt-level O0 --steps 1 --lr 0")[0]


@pytest.fixture(scope="module")
def references(tmp_path_factory, start):
    """By name: what the trainer saved and printed, and what PyTorch expects."""
    if run(
        TORCH_PYTHON, "-c", "import importlib.util as u; exit(not u.find_spec('torchvision'))", expect=None
    ).returncode:
        pytest.skip(f"{TORCH_PYTHON} lacks torchvision")
    folder = tmp_path_factory.mktemp("references")

    def run_model(ours):
        saved, output = train(f"--model {ours} {ONE_PASS}")
        np.savez(
            folder / MODELS[ours], **{key: each for key, each in saved.items() if "gradient/" not in key}
        )
        return MODELS[ours], (saved, output)

    with ThreadPoolExecutor() as pool:
        runs = dict(pool.map(run_model, MODELS))
    runs["adam"] = train(f"{MNIST} --opt-level O0 --steps 2 --optimizer adam --lr 0.01")
    np.savez(
        folder / "adam", **start, **{f"{key}/1": runs["adam"][0][f"{key}/0"] for key in ("input", "target")}
    )
    runs["lbfgs"] = train(f"{LBFGS} --opt-level O0 --init-scale 1024", ranks=2)
    np.savez(folder / "lbfgs", **start)
    run(TORCH_PYTHON, Path(__file__).with_name("reference_vision.py"), folder)
    yield {name: (*each, np.load(folder / f"{name}-expected.npz")) for name, each in runs.items()}
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("model", "parameters"), [("resnet18", 11_689_512), ("resnet50", 25_557_032), ("densenet121", 7_978_856)]
)
def test_a_model_has_the_parameters_gradients_and_statistics_of_torchvision(references, model, parameters):
    """The DenseNet runs with its checkpoints, which must not count a batch twice."""
    saved, output, expected = references[model]
    assert f"with {parameters} parameters" in output
    for kind in ("gradient", "buffer"):
        assert_close(part(saved, kind), part(expected, kind), 1e-3)


def moves(saved, start):
    return {name: weight - start[f"weight/{name}"] for name, weight in part(saved, "weight").items()}


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_an_optimizer_moves_the_weights_as_in_pytorch(references, start, optimizer):
    saved, _, expected = references[optimizer]
    assert_close(moves(saved, start), moves(expected, start), 2e-3)


@pytest.mark.parametrize(
    "flags",
    [
        "--model resnet50 --image-size 32 --batch-size 8 --opt-level O0 --steps 8 --optimizer adam --lr 3e-4",
        "--model densenet --image-size 32 --batch-size 8 --opt-level O0 --steps 8 --optimizer adam",
        f"{MNIST} --opt-level O3 --optimizer adam --steps 20",
        "--model mnist --opt-level O2 --optimizer lbfgs --steps 10 --allreduce flat --deterministic",
    ],
)
def test_the_loss_falls(flags):
    """The other models, and real files, are in test_data.py and test_numerics.py."""
    saved, output = train(f"{flags} --log-every 1")
    losses = losses_in(output)
    assert np.mean(losses[-2:]) < 0.7 * losses[0], losses
    in_fp16 = all((weight == weight.astype(np.float16)).all() for weight in part(saved, "weight").values())
    assert in_fp16 == ("O3" in flags)


def test_an_overflow_in_a_closure_takes_the_whole_step_back(start, tmp_path):
    """The first evaluation is finite, and a rate this high makes a later one overflow."""
    record = [AMPSCOPE, "record", "--locate-overflow", "-o", tmp_path / "run.db", "--"]
    saved, output = train(f"{LBFGS} --opt-level O2 --lr 1e6 --init-scale 8", ranks=2, under=record)
    assert "1 skipped" in output
    halves = {
        name: weight.astype(np.float16).astype(np.float32) for name, weight in part(start, "weight").items()
    }
    assert_identical(part(saved, "weight"), halves)
    [overflow] = report(tmp_path / "run.db")["amp"]["overflows"]
    assert (overflow["pass"], overflow["cause"]) == ("forward", "fault")


def test_a_replayed_closure_leaves_no_trace_and_is_no_needless_reduction(tmp_path):
    common = "--optimizer lbfgs --batch-norm --dropout 0.2 --steps 8 --growth-interval 0 --on-overflow replay"
    record = [AMPSCOPE, "record", "-o", tmp_path / "run.db", "--"]
    replayed, output = train(
        f"{common} --init-scale 256 --inject nonfinite:step=0:attempts=2", 2, under=record
    )
    assert "0 skipped, 2 replays" in output
    assert_identical(replayed, train(f"{common} --init-scale 64", 2)[0])
    assert "reduction_every_micro_batch" not in [
        each["id"] for each in report(tmp_path / "run.db")["findings"]
    ]


def test_a_replay_restores_statistics_and_dropout_through_checkpoints():
    """The NaN of the first attempt reaches every later BatchNorm."""
    common = "--model densenet --image-size 32 --batch-size 2 --opt-level O0 --dropout 0.2 --steps 2"
    fault = "nonfinite:rank=1:step=0:attempts=1:phase=forward:layer=features.denseblock1"
    replayed, output = train(f"{common} --init-scale 2 --on-overflow replay --inject {fault}", ranks=2)
    assert "0 skipped, 1 replays" in output
    assert_identical(replayed, train(f"{common} --checkpoint never", ranks=2)[0])
