"""`cmake --install`, with the tree then moved elsewhere."""

import json
from pathlib import Path

import pytest
from support import BUILD, TORCH_PYTHON, TRAINER, run

CONSUMER = Path(__file__).parent / "consumer"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def recorded_steps(tree, folder, *command):
    program = tree / "bin" / "ampscope"
    run(program, "record", "-o", "run.db", "--", *command, cwd=folder)
    steps = json.loads(run(program, "report", "--format", "json", "run.db", cwd=folder).stdout)["steps"]
    return [step["step"] for step in steps]


@pytest.mark.pytorch
def test_it_hooks_python_with_its_own_files(tree, tmp_path):
    loop = (
        "import ampscope, os\nfor _ in range(3):\n with ampscope.step(): pass\n"
        "open('loaded', 'w').write(ampscope.__file__ + open('/proc/self/maps').read())"
    )
    assert recorded_steps(tree, tmp_path, TORCH_PYTHON, "-c", loop) == [0, 1, 2]
    loaded = (tmp_path / "loaded").read_text()
    for file in ("ampscope/python/ampscope/__init__.py", "libampscope_nvtx.so", "libampscope_capture.so"):
        assert str(tree / "lib" / file) in loaded


@pytest.mark.skipif(not TRAINER.exists(), reason="the trainer was not built")
@pytest.mark.pytorch
def test_its_trainer_runs(tree, tmp_path):
    assert recorded_steps(tree, tmp_path, tree / "bin" / "ampscope-trainer", "--steps", 3) == [0, 1, 2]


def test_a_cmake_project_builds_against_it(tree, tmp_path):
    run("cmake", "-G", "Ninja", "-S", CONSUMER, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={tree}")
    run("cmake", "--build", tmp_path)
    assert recorded_steps(tree, tmp_path, tmp_path / "consumer") == [0, 1, 2, 3]


def test_the_cmake_package_says_how_to_get_nvtx(tree, tmp_path):
    options = f"-DCMAKE_PREFIX_PATH={tree}", f"-DAMPSCOPE_NVTX_INCLUDE_DIR={tmp_path}"
    refused = run("cmake", "-G", "Ninja", "-S", CONSUMER, "-B", tmp_path, *options, expect=1)
    assert "nvidia-nvtx" in refused.stderr
