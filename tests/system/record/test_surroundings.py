"""`record` on the file systems that clusters have, and beside a site's own tools and a user's secrets."""

import json
import resource
import shlex
import sys

import pytest
from support import BUILD, TEST_PROGRAMS, ampscope, report

JOB = TEST_PROGRAMS / "nvtx_job"
FAILS_AFTER_TRAINING = ["sh", "-c", f"{JOB} steps 2; echo trained; exit 7"]


@pytest.fixture
def lacking(monkeypatch):
    def take_away(features):
        monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/lib/libpoor_file_system.so"))
        monkeypatch.setenv("POOR_FILE_SYSTEM", features)

    return take_away


@pytest.mark.parametrize("features", ["locks", "links", "locks links"])
def test_a_file_system_without_locks_or_links_works(recording, lacking, features):
    lacking(features)
    process = recording.start(JOB, "hang", 3)
    assert "still being recorded" in ampscope("report", recording.path).stderr
    assert "is taken" in recording.record("true", flags=["-f"]).stderr
    recording.kill(process)
    assert report(recording.folder / "run.attempt1.db")["step_count"] == 3

    recording.record("sh", "-c", f"{JOB} steps 1; (sleep 0.2; {JOB} timed 2200) &", flags=["-f"])
    assert list(recording.folder.iterdir()) == [recording.path]
    assert recording.rows("SELECT state FROM processes") == [("finished",)] * 2


def test_without_locks_a_killed_job_does_not_pass_for_running(recording, lacking):
    lacking("locks")
    process = recording.start(JOB, "hang", 3)
    process.terminate()
    process.wait(60)
    assert recording.value("SELECT state FROM processes") == "abandoned"
    assert not recording.spool.exists()


def test_on_a_full_disk_the_job_runs_and_the_earlier_attempt_does_not_pass_for_it(recording, lacking):
    recording.record(JOB, "steps", 9)
    lacking("space")
    result = recording.record(*FAILS_AFTER_TRAINING, expect=7)
    assert result.stdout == "trained\n"
    assert "No space left" in result.stderr and "without being recorded" in result.stderr
    assert "run.attempt2.db has not been written" in ampscope("report", recording.path, expect=2).stderr


@pytest.mark.parametrize("limit", [0, 64 << 10])
def test_a_limit_on_the_size_of_files_does_not_change_the_exit_code(recording, limit):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    result = recording.record(JOB, "steps", 2, preexec_fn=limit_files)
    assert not recording.path.is_file()
    if limit:
        ampscope(*shlex.split(result.stderr.split("Recover it with: ampscope ")[1]))
        assert recording.counts()["step"] == 2


@pytest.mark.parametrize(
    ("flags", "message", "database"),
    [
        (["-o", "/dev/null/run.db"], "without being recorded", None),
        (["-o", "/dev/null"], "is not a file", None),
        (["-o", "/dev/null/run.db", "--spool-dir", "local"], "Recover it with", None),
        (["-o", "new/folder/run.db"], "recorded 1 process", "new/folder/run.db"),
        (["--spool-dir", "/dev/null/spools"], "cannot make the spool", "run.db"),
        (["--save-bad-batch", "/dev/null/batches"], "no batch is saved", "run.db"),
    ],
)
def test_a_path_that_cannot_be_used_does_not_stop_the_job(tmp_path, flags, message, database):
    result = ampscope("record", *flags, "--", *FAILS_AFTER_TRAINING, expect=7, cwd=tmp_path)
    assert result.stdout == "trained\n" and message in result.stderr
    assert database is None or report(tmp_path / database)["step_count"] == 2


PROFILER = "\0ncclProfiler_v4\0"


@pytest.mark.parametrize(
    ("files", "variables", "is_the_sites"),
    [
        ({".nccl.conf": "NCCL_DEBUG=WARN\nNCCL_PROFILER_PLUGIN=site\n"}, {}, True),
        ({"site.conf": "NCCL_PROFILER_PLUGIN=none"}, {"NCCL_CONF_FILE": "site.conf"}, True),
        ({"libnccl-profiler.so": ""}, {}, True),
        ({"libnccl-net.so": PROFILER}, {}, True),
        ({"libnccl-net-site.so": PROFILER}, {"NCCL_NET_PLUGIN": "other,site"}, True),
        ({"site.so": PROFILER, ".nccl.conf": "NCCL_NET_PLUGIN=./site.so\r\n"}, {}, True),
        ({".nccl.conf": "#NCCL_PROFILER_PLUGIN=site\n"}, {}, False),
        ({".nccl.conf": "NCCL_PROFILER_PLUGIN=site\n"}, {"NCCL_CONF_FILE": "missing.conf"}, False),
        ({"libnccl-net.so": "\0ncclNet_v10\0"}, {}, False),
        ({"libnccl-net.so": PROFILER}, {"NCCL_NET_PLUGIN": "none"}, False),
    ],
)
def test_a_sites_nccl_profiler_keeps_its_place(recording, files, variables, is_the_sites):
    for name, content in files.items():
        (recording.folder / name).write_text(content)
    variables = {**variables, "HOME": str(recording.folder), "LD_LIBRARY_PATH": str(recording.folder)}
    result = recording.record("env", env=variables)
    assert ("NCCL_PROFILER_PLUGIN=" not in result.stdout) == is_the_sites
    assert ("chooses NCCL's profiler" in result.stderr) == is_the_sites


def test_no_file_holds_a_credential_of_the_command_or_the_environment(recording):
    job = [sys.executable, "-c", "import ampscope\nwith ampscope.step(): pass"]
    variables = {"NCCL_TOPO_FILE": "https://me:hunter2@host/a", "PYTHONPATH": f"{BUILD}/lib/ampscope/python"}
    recording.record(
        *job, "--password", "hunter2 hunter2", "--max_tokens", 512, flags=["--keep-spool"], env=variables
    )
    assert recording.value("SELECT command FROM processes").endswith("--password *** --max_tokens 512")
    assert not [
        path for path in [recording.path, *recording.spool.iterdir()] if b"hunter2" in path.read_bytes()
    ]


def test_a_credential_in_a_log_or_an_older_database_reaches_no_report(recording):
    log = recording.folder / "train.log"
    log.write_text(
        "{'loss': 2.5, 'grad_norm': 1.0, 'learning_rate': 0.001, 'epoch': 0.1}\n"
        'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n'
        "OSError: 403 for https://bucket.example/a?sig=hunter2\n"
    )
    ampscope("import", log, "-o", recording.path)
    assert b"hunter2" not in recording.path.read_bytes()
    recording.path.write_bytes(recording.path.read_bytes().replace(b"sig=***", b"sig=Qz9"))
    for source in (log, recording.path):
        assert "a?sig=***" in json.dumps(report(source))
        for form in ("text", "json", "markdown", "csv", "html"):
            written = ampscope("report", source, "--format", form).stdout
            assert "hunter2" not in written and "Qz9" not in written
