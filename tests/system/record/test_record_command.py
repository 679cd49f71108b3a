"""`ampscope record` and `ampscope doctor`, as a user meets them."""

import json
import os
import pty
import shlex
import shutil
import signal
import socket
import sys

import pytest
from support import AMPSCOPE, BUILD, TEST_PROGRAMS, TORCH_PYTHON, TRAINER, ampscope, run

pytestmark = pytest.mark.alone

JOB = TEST_PROGRAMS / "nvtx_job"
SHOW_ENVIRONMENT = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


def test_children_are_followed_and_the_exit_code_passed_on(recording):
    script = f"RANK=4 {JOB} threads 1; (sleep 0.2; RANK=5 {JOB} timed 2200) & exit 7"
    secrets = {"HF_TOKEN": "hidden-word", "NCCL_AUTH_KEY": "hidden-word", "NCCL_DEBUG": "WARN"}
    assert (
        "waiting for 1"
        in recording.record("sh", "-c", script, expect=7, env=secrets, flags=["--keep-spool"]).stderr
    )
    assert recording.rows("SELECT rank, state FROM processes ORDER BY rank") == [
        (4, "finished"),
        (5, "finished"),
    ]
    assert recording.rows("SELECT DISTINCT value FROM settings WHERE key = 'NCCL_DEBUG'") == [("WARN",)]
    assert not any(
        b"hidden-word" in path.read_bytes() for path in [recording.path, *recording.spool.iterdir()]
    )


def test_the_commands_words_arrive_unchanged(recording):
    words = ["[a,b]", "[]", "", "--force", "-o", "--", "report", "a b", "%h", "++"]
    result = recording.record(
        sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *words
    )
    assert json.loads(result.stdout) == words
    assert "is empty" in result.stderr
    assert list(recording.folder.iterdir()) == [recording.path]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signals_reach_the_job_and_the_database_is_still_written(recording, number):
    process = recording.start("env", "--default-signal", JOB, "hang", 3)
    process.send_signal(number)
    assert process.wait(30) == -number
    assert recording.counts() == {"detail": 300, "step": 4, "stuck": 1}


def test_ctrl_c_reaches_the_job_once(recording):
    script = (
        "import signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print('ready', flush=True);"
        "signal.sigwait([2]); sys.exit(3 if signal.sigtimedwait([2], 0.3) is None else 4)"
    )
    pid, terminal = pty.fork()
    if pid == 0:
        os.execv(AMPSCOPE, [AMPSCOPE, "record", "-o", recording.path, "--", sys.executable, "-c", script])
    seen = b""
    while b"ready" not in seen:
        seen += os.read(terminal, 1024)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3
    os.close(terminal)
    assert recording.path.is_file()


def test_a_database_is_replaced_only_with_force(recording):
    recording.path.write_text("precious")
    recording.record("no-such-program", flags=["--force"], expect=2)
    assert recording.path.read_text() == "precious"
    assert list(recording.folder.iterdir()) == [recording.path]
    assert "goes to" in recording.record(JOB, "steps", 2).stderr
    assert recording.path.read_text() == "precious"
    recording.record(JOB, "steps", 1, flags=["--force"])
    assert recording.counts()["step"] == 1


def test_a_spool_is_replaced_only_with_force_and_never_while_in_use(recording):
    process = recording.start(JOB, "hang", 1)
    files = sorted(recording.spool.iterdir())
    assert "goes to" in recording.record("true", flags=["--force"]).stderr
    recording.kill(process)
    assert "goes to" in recording.record("true").stderr
    assert sorted(recording.spool.iterdir()) == files
    recording.record(JOB, "steps", 5, flags=["--force"])
    assert recording.counts()["step"] == 5


def test_a_folder_of_the_users_is_never_taken_for_a_spool(recording):
    recording.spool.mkdir()
    (recording.spool / "notes.events").write_text("mine")
    recording.record(JOB, "steps", 1, flags=["--force"])
    assert recording.counts()["step"] == 1
    assert (recording.spool / "notes.events").read_text() == "mine"


def test_when_the_database_cannot_be_written_the_message_recovers_it(recording):
    folder = recording.folder / "out"
    recording.path = folder / "it's here.db"
    result = recording.record(
        "sh", "-c", f"{JOB} steps 2; rm -r out", flags=["--spool-dir", recording.folder]
    )
    folder.mkdir()
    ampscope(*shlex.split(result.stderr.split("Recover it with: ampscope ")[1]))
    assert recording.counts()["step"] == 2


def test_the_spool_can_be_elsewhere_and_the_job_may_change_folder(recording):
    script = f"cd /; {JOB} steps 1; ls {recording.folder}/local"
    assert recording.record("sh", "-c", script, flags=["--spool-dir", "local"]).stdout == "run.db.spool\n"
    assert recording.counts()["step"] == 1
    assert not list((recording.folder / "local").iterdir())


def test_the_output_name_is_expanded(tmp_path):
    variables = {"SLURM_PROCID": "9", "RANK": "3", "TAG": "a%hb"}
    parent = ampscope(
        "record", "-o", "%h-%r-%q{TAG}-%%-%p.db", "--", "sh", "-c", "echo $PPID", env=variables, cwd=tmp_path
    )
    assert [path.name for path in tmp_path.iterdir()] == [
        f"{socket.gethostname()}-3-a%hb-%-{parent.stdout.strip()}.db"
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "%q{NOT_SET_ANYWHERE}.db"], "is not set"),
        (["-o", "%r.db"], "no launcher"),
        (["-o", "%x.db"], "unknown pattern"),
        (["-o", "run%"], "unknown pattern"),
        (["-o", "folder/"], "a file's name"),
        (["--steps", "5"], "A:B"),
        (["--steps", "5:5"], "A:B"),
        (["--steps", "a:b"], "A:B"),
        (["--max-size", "lots"], "500MiB"),
        (["--capture-range", "nvtx"], "cudaProfilerApi"),
        (["--capture-range", "cudaProfilerApi", "--no-cupti"], "excludes"),
        (["stray"], "not expected"),
    ],
)
def test_bad_usage_runs_nothing(tmp_path, flags, message):
    assert message in ampscope("record", *flags, "--", "touch", "ran", expect=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_other_tools_keep_their_place(recording):
    theirs = {
        name: "/their/tool.so"
        for name in ("NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH", "NCCL_PROFILER_PLUGIN")
    }
    result = recording.record(*SHOW_ENVIRONMENT, env=theirs)
    assert theirs.items() <= json.loads(result.stdout).items()
    assert result.stderr.count("/their/tool.so") == 3


def test_a_moved_tree_uses_its_own_library(tmp_path):
    (tmp_path / "bin").mkdir()
    program = shutil.copy(AMPSCOPE, tmp_path / "bin")
    record = [program, "record", "--no-cupti", "--", *SHOW_ENVIRONMENT]
    assert "library is missing" in run(*record, cwd=tmp_path).stderr
    (tmp_path / "lib").mkdir()
    library = shutil.copy(BUILD / "lib" / "libampscope_capture.so", tmp_path / "lib")
    environment = json.loads(run(*record, cwd=tmp_path).stdout)
    assert environment["NVTX_INJECTION64_PATH"] == environment["NCCL_PROFILER_PLUGIN"] == library
    assert "CUDA_INJECTION64_PATH" not in environment


@pytest.mark.skipif(not TRAINER.exists(), reason="needs the trainer")
@pytest.mark.pytorch
def test_recording_leaves_the_trainers_weights_bit_identical(recording):
    train = [TRAINER, "--nproc", 2, "--steps", 8, "--init-scale", 2**22, "--device", "cpu", "--save"]
    run(*train, recording.folder / "plain")
    recording.record(*train, recording.folder / "recorded")
    assert (recording.folder / "plain").read_bytes() == (recording.folder / "recorded").read_bytes()
    assert recording.rows("SELECT rank, count(*) FROM steps GROUP BY rank") == [(0, 8), (1, 8)]


def doctor(*flags, **options):
    lines = ampscope("doctor", *flags, **options).stdout.splitlines()
    return {line.split()[0]: line.split(maxsplit=2)[1:] for line in lines if not line.startswith(" ")}


@pytest.mark.pytorch
def test_doctor_finds_what_pytorch_ships():
    script = "import importlib.metadata as m; print(m.version('torch'), m.version('nvidia-nccl-cu13'))"
    versions = run(TORCH_PYTHON, "-c", script, expect=None).stdout.split()
    if not versions:
        pytest.skip("needs PyTorch's CUDA 13 wheel")
    found = doctor("--python", TORCH_PYTHON)
    assert list(found) == ["NVTX", "driver", "PyTorch", "CUPTI", "NCCL", "nsys"]
    assert found["NVTX"][0] == "ok"
    assert found["PyTorch"][1].startswith(versions[0])
    assert found["NCCL"][1].startswith(versions[1])
    assert "nvidia/cu13/lib/libcupti.so.13" in found["CUPTI"][1]
    assert (found["CUPTI"][0] == "ok") == (found["driver"][0] == "ok")


def test_doctor_names_what_is_missing_or_taken(tmp_path):
    found = doctor("--python", "no; such python", env={"PATH": str(tmp_path), "NCCL_PROFILER_PLUGIN": "mine"})
    assert [found[name][0] for name in ("NVTX", "PyTorch", "nsys")] == ["partial", "missing", "missing"]
