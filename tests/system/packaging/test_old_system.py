"""The manylinux wheel where the only system libraries are those of RHEL 8: glibc 2.28, and GCC 8's runtimes.

Only `make test-wheel` runs these. Each command gets a root folder with no other library and no shell in it.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from support import ROOT, TORCH_PYTHON, foreign, run
from support.installing import JOB, JOB_OUTCOMES, LOOP, PRINT_OUTCOMES, SOURCE, built_wheel, new_environment

pytestmark = [pytest.mark.pytorch, pytest.mark.skipif(SOURCE != "wheel", reason="make test-wheel runs it")]

OLDEST_PYTHON = "3.9"
LOAD_LIBRARIES = """
import ctypes, os, sys
for path in sys.argv[1:]:
    ctypes.PyDLL(path, os.RTLD_NOW)
print(os.confstr("CS_GNU_LIBC_VERSION"))
"""
SAVE_LIBRARIES = "\nopen('libraries', 'w').write(open('/proc/self/maps').read())"


def conda_environment(name, *arguments):
    return Path(run(ROOT / "scripts/conda-environment", name, name, *arguments, timeout=1800).stdout.strip())


class OldSystem:
    def __init__(self, tmp_path_factory, python_version):
        self.work, self.root = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("root")
        old = conda_environment(
            "old-system", "--no-deps", "sysroot_linux-64=2.28", "libstdcxx-ng=8.5.0", "libgcc-ng=8.5.0"
        )
        shutil.copytree(old / "x86_64-conda-linux-gnu/sysroot", self.root, symlinks=True, dirs_exist_ok=True)
        for library in ("libstdc++.so.6", "libgcc_s.so.1"):
            shutil.copy(old / "lib" / library, self.root / "lib64")
        (self.root / "tmp").mkdir()
        python = conda_environment("python", f"python={python_version}")
        self.venv = new_environment(python / "bin/python", self.work / "venv", tmp_path_factory.getbasetemp())
        self.shared = ["/proc", "/dev", "/sys", self.work, python]

    def run(self, *command, packages=None):
        """`packages` is a folder of this machine for Python to import from."""
        script = []
        for folder in map(str, [*self.shared, *([packages] if packages else [])]):
            inside = self.root / folder.lstrip("/")
            inside.mkdir(parents=True, exist_ok=True)
            script.append(shlex.join(["mount", "--rbind", folder, str(inside)]))
        variables = [
            f"PATH={self.venv}/bin",
            "USER=user",
            f"HOME={self.work}",
            f"PYTHONPATH={packages or ''}",
        ]
        enter = [shutil.which("unshare"), f"--root={self.root}", f"--wd={self.work}"]
        script.append(shlex.join(["exec", "env", "-i", *variables, *enter, *map(str, command)]))
        return run(
            "unshare", "--map-root-user", "--mount", "sh", "-ec", "\n".join(script), timeout=600
        ).stdout

    def record(self, job, **options):
        """Gives the steps' outcomes, as ampscope.load() finds them."""
        self.run(
            "ampscope", "record", "-f", "-o", "run.db", "--", "python", "-c", job + SAVE_LIBRARIES, **options
        )
        libraries = (self.work / "libraries").read_text()
        assert "/lib64/libc-2.28.so" in libraries
        assert f"{self.venv}/lib/libampscope_capture.so" in libraries
        assert f"{self.venv}/lib/libampscope_nvtx.so" in libraries
        assert "hook_failed" not in self.run("ampscope", "report", "--format", "json", "run.db")
        return self.run("python", "-c", PRINT_OUTCOMES).split()


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    return OldSystem(tmp_path_factory, OLDEST_PYTHON)


def test_the_wheel_is_tagged_for_it(tmp_path_factory):
    assert built_wheel(tmp_path_factory.getbasetemp()).name.endswith("-manylinux_2_28_x86_64.whl")


def test_every_symbol_of_the_libraries_is_found(oldest):
    libraries = list(oldest.venv.rglob("libampscope_*.so"))
    assert {each.name for each in libraries} == {"libampscope_capture.so", "libampscope_nvtx.so"}
    assert oldest.run("python", "-c", LOAD_LIBRARIES, *libraries) == "glibc 2.28\n"


def test_the_oldest_python_records_and_loads_a_loop(oldest):
    assert oldest.record(LOOP) == ["applied"] * 3


def test_the_program_reports_as_on_this_machine(oldest):
    """An archive of a trace and a UTF-16 log takes the bundled libraries through their work."""
    (oldest.work / "inputs").mkdir()
    (oldest.work / "inputs/trace.json").write_bytes(foreign.kineto(foreign.training(6)))
    (oldest.work / "job.log").write_text(
        "".join(
            f"{{'loss': {2 - step / 10}, 'grad_norm': 1.{step}, 'epoch': 0.{step}}}\n" for step in range(9)
        ),
        encoding="utf-16",
    )
    archive = shutil.make_archive(oldest.work / "inputs", "xztar", oldest.work / "inputs")
    for source, steps in ((archive, 6), (oldest.work / "job.log", 9)):
        command = oldest.venv / "bin/ampscope", "report", "--format", "json", source
        there = json.loads(oldest.run(*command))
        assert there == json.loads(run(*command).stdout)
        assert len(there["steps"]) == steps


def test_it_records_a_pytorch_job(tmp_path_factory):
    about = "import sysconfig as s; print(s.get_python_version(), s.get_path('platlib'))"
    version, packages = run(TORCH_PYTHON, "-c", about).stdout.strip().split(maxsplit=1)
    assert OldSystem(tmp_path_factory, version).record(JOB, packages=packages) == JOB_OUTCOMES
