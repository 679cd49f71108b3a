"""Each signal reaches the job once, however it was sent."""

import contextlib
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import AMPSCOPE, TEST_PROGRAMS, run

# `record` gives a sender a fifth of a second to reach every process.
pytestmark = pytest.mark.alone

CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
# The kernel lets SIGCONT and the stop signals cancel each other while they are pending.
STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
LAST = signal.SIGRTMAX

# Prints each signal's number as it comes.
COUNTER = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if "leaves" in sys.argv:
    os.setsid()
print("ready", flush=True)
while True:
    print(signal.sigwaitinfo(signal.valid_signals()).si_signo, flush=True)
"""


def children_of(pid):
    """The job comes first."""
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def state_of(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0]
    return "Z"


def proc_text(pid, name):
    return Path(f"/proc/{pid}/{name}").read_text()


def start(recording, *command):
    process = recording.start(*command)
    wait_until(
        lambda: [proc_text(each, "comm") for each in children_of(process.pid)[1:]] == ["signal-witness\n"] * 2
    )
    return process


def to_each(pids, number):
    for pid in pids:
        os.kill(pid, number)
        time.sleep(0.001)


def family(pid):
    return [pid, *children_of(pid)]


SENDERS = {
    "record alone": os.kill,
    "the group": os.killpg,
    "parents first": lambda pid, number: to_each(family(pid), number),
    "children first": lambda pid, number: to_each(family(pid)[::-1], number),
    "pkill ampscope": lambda pid, number: to_each(
        [each for each in family(pid) if "ampscope" in proc_text(each, "comm")], number
    ),
    "pkill -f script": lambda pid, number: to_each(
        [each for each in family(pid) if "sigwaitinfo" in proc_text(each, "cmdline")], number
    ),
}


def received(process):
    """`record` keeps the order, and the job takes the lowest first, so the highest signal ends the list."""
    process.send_signal(LAST)
    return sorted(int(line) for line in iter(process.stdout.readline, f"{LAST:d}\n"))


@pytest.mark.parametrize("job", ["stays", "leaves"])
@pytest.mark.parametrize("sender", SENDERS)
def test_every_signal_arrives_once(recording, sender, job):
    process = start(recording, sys.executable, "-c", COUNTER, job)
    others = [number for number in CATCHABLE if number not in {*STOPS, LAST}]
    # Real-time signals queue, so each of several must arrive.
    for numbers in (sorted([*others, signal.SIGRTMIN, signal.SIGRTMIN]), sorted(STOPS)):
        for number in numbers:
            SENDERS[sender](process.pid, number)
        assert received(process) == numbers


def test_a_signal_for_the_group_does_not_hide_the_next_for_record(recording):
    process = start(recording, sys.executable, "-c", COUNTER)
    os.killpg(process.pid, signal.SIGRTMIN)
    process.send_signal(signal.SIGRTMIN)
    assert received(process) == [signal.SIGRTMIN] * 2


def test_signals_arrive_once_after_all_were_stopped_and_only_record_was_continued(recording):
    process = start(recording, sys.executable, "-c", COUNTER)
    os.killpg(process.pid, signal.SIGSTOP)
    wait_until(lambda: [state_of(each) for each in family(process.pid)[:3]] == ["T"] * 3)
    process.send_signal(signal.SIGCONT)
    os.killpg(process.pid, signal.SIGRTMIN)
    assert received(process) == [signal.SIGCONT, signal.SIGRTMIN]


def test_signals_still_arrive_when_the_witnesses_are_killed(recording):
    process = start(recording, sys.executable, "-c", COUNTER)
    to_each(children_of(process.pid)[1:], signal.SIGKILL)
    process.send_signal(signal.SIGTERM)
    assert received(process) == [signal.SIGTERM]


def test_a_signal_that_reaches_record_after_it_has_ended_the_job_costs_no_database(recording):
    process = start(recording, TEST_PROGRAMS / "nvtx_job", "hang", 2000)
    job = children_of(process.pid)[0]
    os.kill(job, signal.SIGTERM)
    wait_until(lambda: not Path(f"/proc/{job}").exists())
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == -signal.SIGTERM
    assert recording.counts()["step"] == 2001


def test_sigkill_for_record_leaves_no_process_behind(recording):
    process = start(recording, sys.executable, "-c", COUNTER)
    children = children_of(process.pid)
    process.kill()
    wait_until(lambda: all(state_of(each) == "Z" for each in children))
    assert process.communicate()[0] == ""


def test_a_job_that_is_stopped_and_continued_alone_still_ends(recording):
    process = start(recording, TEST_PROGRAMS / "nvtx_job", "hang", 1)
    job = children_of(process.pid)[0]
    os.kill(job, signal.SIGSTOP)
    wait_until(lambda: state_of(job) == "T")
    time.sleep(0.3)
    os.kill(job, signal.SIGCONT)
    process.communicate("", timeout=60)
    assert process.returncode == 0


@pytest.mark.parametrize("flags", [[], ["--annotate-only"]])
def test_the_job_inherits_the_mask_and_the_ignored_signals(tmp_path, flags):
    def arrange():
        for number in (signal.SIGHUP, signal.SIGCHLD, signal.SIGPIPE, signal.SIGRTMIN):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGRTMAX])

    show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    for before in (None, arrange):
        bare = run(*show, preexec_fn=before).stdout
        assert run(AMPSCOPE, "record", *flags, "--", *show, preexec_fn=before, cwd=tmp_path).stdout == bare


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGRTMIN])
def test_record_dies_of_the_signal_that_killed_the_job(recording, number):
    recording.record("sh", "-c", f"ulimit -c 0; kill -{number:d} $$", expect=-number)
    assert list(recording.folder.iterdir()) == [recording.path]
    assert recording.path.is_file()


def test_a_shell_can_suspend_the_job_and_it_reads_the_terminal_afterwards(recording):
    # A handler would not run if the signal came just before input() began to block.
    (recording.folder / "job.py").write_text(
        "import signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCONT})\n"
        "print('ready', flush=True)\n"
        "signal.sigwait({signal.SIGCONT})\n"
        "print('continued', flush=True)\n"
        "print('read', input().upper(), 'continued' * len(signal.sigpending()), flush=True)\n"
    )
    job = shlex.join(map(str, [AMPSCOPE, "record", "--", sys.executable, "job.py"]))
    terminal, its_end = pty.openpty()
    script = f"set -m; {job}; echo stopped with $?; fg >/dev/null; echo ended with $?"
    streams = {"stdin": its_end, "stdout": its_end, "stderr": its_end}
    shell = subprocess.Popen(["setsid", "--ctty", "bash", "-c", script], cwd=recording.folder, **streams)
    os.close(its_end)
    seen = b""
    for awaited, keys in ((b"ready", b"\x1a"), (b"continued", b"word\n"), (b"ended with 0", b"")):
        while awaited not in seen:
            seen += os.read(terminal, 1024)
        os.write(terminal, keys)
    assert shell.wait(60) == 0
    os.close(terminal)
    assert f"stopped with {128 + signal.SIGTSTP}".encode() in seen and b"read WORD" in seen
    assert seen.count(b"continued") == 1
