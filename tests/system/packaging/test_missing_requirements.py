"""`pip install .` on a machine that cannot compile ampscope says so before it compiles or fetches much."""

import sys

from support import ROOT, run
from support.installing import SOURCE

# With isolation, as users run it, pip downloads the build backend. That is left to `make test-git-install`.
ISOLATION = [] if SOURCE == "git" else ["--no-build-isolation"]


def pip_install(compiler, expect=1):
    """What pip shows without --verbose."""
    # Any option for CMake would turn the check off.
    environment = {"CXX": str(compiler), "SKBUILD_CMAKE_DEFINE": "", "CMAKE_ARGS": ""}
    command = sys.executable, "-m", "pip", "install", "--dry-run", *ISOLATION, ROOT
    result = run(*command, env=environment, expect=expect)
    shown = result.stdout + result.stderr
    assert "Traceback" not in shown and "CMake Error" not in shown
    return shown


def test_missing_libraries_are_named_with_the_ways_to_get_them(tmp_path):
    # The compiler sees one folder of headers, which lacks two libraries.
    for header in (
        "fmt/format.h",
        "sqlite3.h",
        "CLI/CLI.hpp",
        "archive.h",
        "re2/re2.h",
        "utf8proc.h",
        "protobuf-c/protobuf-c.h",
    ):
        (tmp_path / header).parent.mkdir(exist_ok=True)
        (tmp_path / header).touch()
    shown = pip_install(f"c++ -nostdinc -I{tmp_path}")
    assert "sudo apt-get install libsimdjson-dev libisal-dev\n" in shown
    assert "sudo dnf install simdjson-devel isa-l-devel\n" in shown
    assert "Without root" in shown and "make wheel" in shown and "conda create" in shown


def test_an_old_compiler_is_named_with_the_ways_to_get_another(tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text(
        '#!/bin/sh\n[ "$1" = -dumpfullversion ] && exec echo 8.5.0\nexec g++ -D__GNUC__=8 "$@"\n'
    )
    compiler.chmod(0o755)
    shown = pip_install(compiler)
    assert "is GCC 8.5.0, and ampscope needs GCC 11 or later" in shown
    assert "module load gcc" in shown and "conda create" in shown


def test_a_missing_compiler_is_named():
    assert "sudo apt-get install g++" in pip_install("no-such-compiler")


def test_a_machine_that_has_everything_is_let_through():
    assert "Would install ampscope-" in pip_install("c++", expect=0)
