"""The wheel, in a new environment outside the checkout. `make test-git-install` installs from git instead."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from support import ROOT, TORCH_PYTHON, run

JOB = """
import torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu", init_scale=4)
for step in range(6):
    optimizer.zero_grad()
    scaler.scale(model(torch.full((2, 4), float("inf") if step == 2 else 1.0)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
"""
LOOP = "import ampscope\nfor _ in range(3):\n with ampscope.step() as step: step.update('applied', loss=2)"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    install = sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install"
    if os.environ.get("AMPSCOPE_TEST_GIT_INSTALL"):
        run(*install, "--no-cache-dir", f"git+{ROOT.as_uri()}", timeout=1800)
    else:
        run("make", "-C", ROOT, "--old-file=dev-tools", "wheel", f"DIST={folder}", timeout=1800)
        run(*install, "--no-index", *folder.glob("ampscope-*-py3-none-*.whl"))
    return folder / "venv"


def ampscope(venv, folder, *arguments):
    return run("ampscope", *arguments, cwd=folder, env={"PATH": f"{venv}/bin:{os.defpath}"})


def outcomes(venv, folder, *record_arguments):
    ampscope(venv, folder, "record", "-o", "run.db", *record_arguments)
    steps = json.loads(ampscope(venv, folder, "report", "--format", "json", "run.db").stdout)["steps"]
    return [step["outcome"] for step in steps]


def test_it_records_and_reports_a_pytorch_job_of_another_environment(venv, tmp_path):
    expected = ["applied", "applied", "skipped", "applied", "applied", "applied"]
    assert outcomes(venv, tmp_path, "--", TORCH_PYTHON, "-c", JOB) == expected


def test_the_package_marks_steps_without_the_hook_and_without_a_profiler(venv, tmp_path):
    assert outcomes(venv, tmp_path, "--no-hook", "--", "python", "-c", LOOP) == ["applied"] * 3
    assert run(venv / "bin/python", "-c", LOOP, cwd=tmp_path).stderr == ""


def test_it_brings_every_library_but_the_c_and_cxx_runtimes_with_its_notice(venv):
    listing = run("ldd", venv / "bin/ampscope", *venv.glob("lib/libampscope_*.so")).stdout
    libraries = dict(re.findall(r"(\S+)\.so\S* => (.+) \(0x", listing))
    bundled = {name for name, path in libraries.items() if Path(path).is_relative_to(venv)}
    assert bundled >= {
        "libarchive",
        "libfmt",
        "libsimdjson",
        "libisal",
        "libre2",
        "libsqlite3",
        "libutf8proc",
    }
    assert set(libraries) - bundled <= {
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "libstdc++",
        "libgcc_s",
    }
    notices = venv.glob("lib/*/site-packages/ampscope-*.dist-info/licenses/bundled/*/*")
    assert {notice.parent.name for notice in notices} == bundled | {"CLI11", "NVTX"}


def test_its_version_is_the_programs(venv, tmp_path):
    show = "import importlib.metadata as m; print(m.version('ampscope'))"
    assert run(venv / "bin/python", "-c", show).stdout.strip() in ampscope(venv, tmp_path, "--version").stdout
