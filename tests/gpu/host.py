"""What a check may do on the host: run the bundle's programs, and read their recordings."""

import contextlib
import importlib.util
import json
import os
import shlex
import sqlite3
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
NULL_DEVICE = "Null device"


def find_bundle():
    root = HERE.parents[1]
    for folder in (root, root / os.environ.get("AMPSCOPE_BUILD", "build") / "gpu-bundle"):
        if (folder / "libraries").is_dir():
            return folder
    sys.exit("There is no bundle: run `make gpu-bundle` on a machine that can build ampscope.")


def with_libraries(*folders):
    """A command's prefix. Only our own programs get the bundled libraries, never the host's Python."""
    paths = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return ["env", "LD_LIBRARY_PATH=" + ":".join(paths)]


class NeedsHardware(Exception):
    """All that can be checked without a real GPU holds. The argument says what is left."""


class NotRun(Exception):
    """The host lacks what a check's commands need. The argument says what."""


def enter_null_device():
    """Starts this program again on the null device, which is in a build and never in a bundle."""
    if "NULL_DEVICE_ARITHMETIC" in os.environ:
        return
    launcher = HERE.parents[1] / os.environ.get("AMPSCOPE_BUILD", "build") / "tests" / "lib" / "null-device"
    if not launcher.exists():
        sys.exit(f"{launcher} is missing: run `make test-null-device` in a checkout.")
    os.execv(launcher, [launcher, sys.executable, *sys.argv])


class Host:
    """`has_cuda` holds on the null device too; `has_gpu` only where times and hardware are real."""

    def __init__(self, bundle):
        torch = importlib.util.find_spec("torch") or sys.exit(f"{sys.executable} has no PyTorch")
        program = bundle / "bin" / "ampscope"
        libraries = [bundle / "libraries"]
        # The host's C++ runtime suits its glibc, so ours is only for a host whose own is too old.
        if subprocess.run(
            [*with_libraries(*libraries), program, "--version"], capture_output=True
        ).returncode:
            libraries.append(bundle / "cxx-runtime")
        self.ampscope = [*with_libraries(*libraries), program]
        # The null device's NVML lies apart, so that only what asks for it finds it.
        null_nvml = [
            Path(each).with_name("nvml") for each in [os.environ.get("NULL_DEVICE_ARITHMETIC")] if each
        ]
        self.ampscope_with_nvml = [*with_libraries(*libraries, *null_nvml), program]
        self.trainer = [
            *with_libraries(*libraries, Path(torch.origin).parent / "lib"),
            bundle / "bin" / "ampscope-trainer",
        ]
        self.python = sys.executable
        self.folder = Path.cwd()

        facts = "import torch as t; c = t.cuda; "
        facts += "print(t.__version__, c.device_count(), c.is_available() and c.get_device_name())"
        answer = subprocess.run([sys.executable, "-c", facts], capture_output=True, text=True, check=True)
        version, devices, gpu = answer.stdout.strip().split(maxsplit=2)
        self.devices = int(devices)
        self.has_cuda = gpu != "False"
        self.has_gpu = self.has_cuda and gpu != NULL_DEVICE
        described = {
            "False": "no GPU: a rehearsal, which shows nothing about one",
            NULL_DEVICE: "the null device: CUDA's code path, with made-up times and no hardware",
        }
        self.description = f"PyTorch {version}, {described.get(gpu, gpu)}"

    def need_hardware(self, for_what):
        """Ends a check here, unless the GPU is real."""
        if not self.has_gpu:
            raise NeedsHardware(for_what)

    def work_in(self, folder):
        self.folder = folder.resolve()
        self.folder.mkdir(parents=True)

    def log(self, text):
        with (self.folder / "log.txt").open("a") as log:
            print(text, file=log)

    def job(self, script, *arguments):
        return [self.python, HERE / "jobs" / script, *arguments]

    def run(self, *command):
        """Returns what the command printed. Its errors go to the log as they come, in case it hangs."""
        words = [str(word) for word in command]
        self.log("$ " + shlex.join(words))
        with (self.folder / "log.txt").open("a") as log:
            result = subprocess.run(words, cwd=self.folder, stdout=subprocess.PIPE, stderr=log, text=True)
        self.log(result.stdout[-5000:])
        assert result.returncode == 0, f"exit code {result.returncode}; see {self.folder.name}/log.txt"
        return result.stdout

    def record(self, name, command, *flags):
        return self.run(
            *self.ampscope, "record", "--force", "-o", name, *flags, "--", *with_libraries(), *command
        )

    def report(self, name):
        self.run(*self.ampscope, "report", name)
        return json.loads(self.run(*self.ampscope, "report", "--format", "json", name))

    def rows(self, name, query):
        with contextlib.closing(sqlite3.connect(self.folder / name)) as database:
            return database.execute(query).fetchall()

    def losses(self, name):
        return dict(self.rows(name, "SELECT id, count FROM data_quality"))
