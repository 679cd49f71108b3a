"""What pip installs, in a new environment outside the checkout."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from support import TORCH_PYTHON, run
from support.installing import JOB, JOB_OUTCOMES, LOOP, PRINT_OUTCOMES, new_environment

pytestmark = pytest.mark.pytorch


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return new_environment(sys.executable, tmp_path_factory.mktemp("venv"), tmp_path_factory.getbasetemp())


def ampscope(venv, folder, *arguments):
    return run("ampscope", *arguments, cwd=folder, env={"PATH": f"{venv}/bin:{os.defpath}"})


def outcomes(venv, folder, *record_arguments):
    ampscope(venv, folder, "record", "-o", "run.db", *record_arguments)
    steps = json.loads(ampscope(venv, folder, "report", "--format", "json", "run.db").stdout)["steps"]
    return [step["outcome"] for step in steps]


def test_it_records_and_reports_a_pytorch_job_of_another_environment(venv, tmp_path):
    assert outcomes(venv, tmp_path, "--", TORCH_PYTHON, "-c", JOB) == JOB_OUTCOMES
    loaded = run(venv / "bin/python", "-c", PRINT_OUTCOMES, cwd=tmp_path, env={"PATH": os.defpath})
    assert loaded.stdout.split() == JOB_OUTCOMES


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
        "libprotobuf-c",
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
    assert {notice.parent.name for notice in notices} == bundled | {"CLI11", "NVTX", "libstdc++"}


def test_its_version_is_the_programs(venv, tmp_path):
    show = "import importlib.metadata as m; print(m.version('ampscope'))"
    assert run(venv / "bin/python", "-c", show).stdout.strip() in ampscope(venv, tmp_path, "--version").stdout
