"""Logs of jobs that died."""

import pytest
from support import ampscope, dumps, logs, quality, report
from support.logs import rows, text_of

TRAINING = logs.megatron(rows())
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
LOST_PEER = "RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:534] Connection closed by peer"


def traceback(exception, rank=None):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 9, in main', "    raise KeyError"]
    return [("" if rank is None else f"[rank{rank}]: ") + line for line in [*lines, exception]]


def torchrun(code, rank):
    return [
        f"E0301 10:02:00.000000 1 api.py:869] failed (exitcode: {code}) local_rank: {rank % 8} (pid: 77)",
        *traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
        "Root Cause (first observed failure):",
        f"  rank      : {rank} (local_rank: {rank % 8})",
    ]


def failures(*arguments):
    return [each for each in report(*arguments)["findings"] if each["id"] == "rank_failed"]


@pytest.mark.parametrize(
    ("end", "ranks", "words"),
    [
        (traceback(OUT_OF_MEMORY, 3) + torchrun(1, 3), [3], "rank 3 raised OutOfMemoryError"),
        (traceback(LOST_PEER, 1) + traceback(OUT_OF_MEMORY, 3) + torchrun(1, 1), [3], "OutOfMemoryError"),
        (traceback(OUT_OF_MEMORY, 2) + traceback(OUT_OF_MEMORY, 5), [2, 5], "rank 2 raised"),
        (traceback("RuntimeError: CUDA error: device-side assert triggered"), [], "a process raised"),
        (traceback(LOST_PEER, 1) + torchrun(-9, 11), [11], "rank 11 was killed by SIGKILL"),
        (traceback(LOST_PEER, 1), [], "Communication failed"),
        (["srun: error: node1: task 3: Segmentation fault"], [], "SIGSEGV"),
        (["[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = -9"], [], "SIGKILL"),
        (
            [
                *traceback("KeyError: 'a'", 4),
                "[rank4]: During handling of the above exception, another exception occurred:",
                *traceback("ValueError: no such split", 4),
            ],
            [4],
            "no such split",
        ),
    ],
)
def test_a_log_that_ends_in_an_error(save, end, ranks, words):
    [finding] = failures(save(text_of(TRAINING + end)))
    assert (finding["severity"], finding["ranks"], finding["step"]) == ("critical", ranks, 40)
    assert words in finding["message"]
    assert failures(save(text_of(TRAINING + end + logs.megatron(rows(80)[30:])))) == []


def test_output_that_was_flushed_after_the_traceback(save):
    lines = TRAINING[:30] + traceback(OUT_OF_MEMORY, 3) + TRAINING[30:] + torchrun(1, 3)
    assert "OutOfMemoryError" in failures(save(text_of(lines)))[0]["message"]


def test_errors_that_end_nothing(save):
    ignored = ["Exception ignored in: <function Pool.__del__>", *traceback("OSError: Bad file descriptor")]
    assert failures(save(text_of(TRAINING + ignored))) == []


def test_an_interrupt_is_a_warning(save):
    [finding] = failures(save(text_of(TRAINING + traceback("KeyboardInterrupt"))))
    assert (finding["severity"], finding["rank"]) == ("warning", None)


def test_standard_error_in_a_file_of_its_own_and_a_resumption(save):
    first = save(text_of(TRAINING), "job-1.out"), save(text_of(traceback(OUT_OF_MEMORY, 3)), "job-1.err")
    assert [(each["rank"], each["step"]) for each in failures(*first)] == [(3, 40)]
    resumed = save(text_of(logs.megatron(rows(80)[30:])), "job-2.out")
    assert failures(*first, resumed) == []
    assert failures(save(text_of(TRAINING + torchrun(1, 3)), "job-0.out"), resumed) == []


def test_a_failure_in_a_window_and_in_a_database(save, tmp_path):
    path = save(text_of(TRAINING + traceback(OUT_OF_MEMORY, 3)))
    assert (len(failures(path, "--steps", "5:20")), len(failures(path, "--last", 5))) == (0, 1)
    ampscope("import", path, "-o", tmp_path / "run.db")
    assert failures(tmp_path / "run.db") == failures(path)


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        (traceback("FloatingPointError: gradients are Nan/Inf", 3) + torchrun(1, 3), "scale_collapse"),
        (
            [
                "[rank1]:[E ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout:"
                " WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)=600000) ran for"
                " 600010 milliseconds before timing out.",
                *torchrun(-6, 1),
            ],
            "hang",
        ),
    ],
)
def test_a_finding_that_explains_the_end_takes_its_place(save, end, expected):
    assert [each["id"] for each in report(save(text_of(TRAINING + end)))["findings"]] == [expected]


def ending(*inputs):
    found = report(*inputs)["ending"]
    return found["state"], found["cause"], found["ranks"], found["hosts"]


def labelled(task, lines):
    return [f"{task:2}: {line}" for line in lines]


CANCELLED = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-02-01T00:02:00 DUE TO {} ***"
WATCHDOG = "[PG ID 0 PG GUID 0(default_pg) Rank {}] Process group watchdog thread terminated with exception: "
REMOTE = "NCCL error: remote process exited or there was a network error"
ENDS = {
    "a time limit": (
        [CANCELLED.format("TIME LIMIT"), "srun: error: n1: tasks 0-3: Killed"],
        ("stopped", "time_limit", [], []),
    ),
    "a script's own traceback": (
        [
            *traceback("ImportError: a"),
            *labelled(5, traceback("KeyError: 'b'")),
            "srun: error: n2: task 5: Exited with exit code 1",
        ],
        ("failed", "exception", [5], ["n2"]),
    ),
    "a task that is a launcher": (
        labelled(0, traceback("pkg.exc.Unsupported: no") + torchrun(1, 6)),
        ("failed", "exception", [6], []),
    ),
    "a traceback in the summary": (
        [
            *torchrun(1, 2)[:-1],
            "  host      : n3",
            "  rank      : 2 (local_rank: 2)",
            "  traceback : Traceback (most recent call last):",
            *("  " + line for line in traceback(OUT_OF_MEMORY)[1:]),
        ],
        ("failed", "gpu_memory", [2], ["n3"]),
    ),
    "an ECC error": (
        [
            f"[rank0]:{WATCHDOG.format(0)}{REMOTE}",
            "[rank0]:[PG ID 0 PG GUID 0(default_pg) Rank 0]  failure detected by watchdog"
            " at work sequence id: 7"
            " PG status: last enqueued work: 7, last completed work: 6",
            f"  what():  {WATCHDOG.format(9)}CUDA error: uncorrectable ECC error encountered",
        ],
        ("failed", "gpu_hardware", [9], []),
    ),
    "NCCL's last error": (
        [
            *traceback(
                "torch.distributed.DistBackendError: NCCL error in: a.cpp:1, unhandled system error", 1
            ),
            "[rank1]: ncclSystemError: System call failed.",
            "[rank1]: Last error:",
            "[rank1]: socketStartConnect: Connect to 10.0.0.2<1> failed : No route to host",
        ],
        ("failed", "network", [], []),
    ),
    "a loader's worker": (
        [
            *traceback("OSError: Caught OSError in DataLoader worker process 0.", 2),
            "[rank2]: Original Traceback (most recent call last):",
            *traceback("OSError: [Errno 122] Disk quota exceeded", 2)[1:],
        ],
        ("failed", "disk", [2], []),
    ),
    "the memory limit": (
        [
            *traceback("RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed.", 1),
            "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.",
            "srun: error: n1: task 1: Out Of Memory",
        ],
        ("failed", "host_memory", [], ["n1"]),
    ),
    "a pod": (
        ["    Last State:     Terminated", "      Reason:       OOMKilled"],
        ("failed", "host_memory", [], []),
    ),
    "a node": (
        ["srun: error: Node failure on n4", CANCELLED.format("NODE FAILURE")],
        ("failed", "node_failure", [], ["n4"]),
    ),
    "a shell": (
        ["run.sh: line 9: 4711 Segmentation fault      (core dumped) python a.py"],
        ("failed", "signal", [], []),
    ),
    "a bad flag": (
        ["train.py: error: unrecognized arguments: --x", *torchrun(2, 0)],
        ("failed", "exception", [0], []),
    ),
    "cleaning up": (
        [
            "[after training is done] datetime: 2026-02-01 00:02:00",
            "Traceback (most recent call last):",
            '  File "/usr/lib/python3.11/multiprocessing/util.py", line 3, in _run_finalizers',
            "OSError: busy",
        ],
        ("finished", None, [], []),
    ),
}


@pytest.mark.parametrize("name", ENDS)
def test_why_it_ended_in_one_file_and_in_two(save, name):
    end, expected = ENDS[name]
    assert ending(save(text_of(TRAINING + end))) == expected
    assert ending(save(text_of(TRAINING), "job.out"), save(text_of(end), "job.err")) == expected
    assert ending(save(text_of(end))) == expected


@pytest.mark.parametrize("quiet", ["", "Loading modules\n"])
def test_a_file_that_says_nothing_is_still_part_of_its_job(save, quiet):
    result = ampscope("report", save(quiet, "job.err"), save(text_of(TRAINING), "job.out"))
    assert (result.stderr, "does not say why" in result.stdout) == ("", True)
    assert (
        "notes.txt" in ampscope("report", save(quiet, "notes.txt"), save(text_of(TRAINING)), expect=2).stderr
    )


def test_the_kernels_log_and_the_quoted_lines(save):
    error = "RuntimeError: CUDA error: unspecified launch failure"
    xid = "NVRM: Xid (PCI:0000:03:00): 79, pid=77, name=python, GPU has fallen off the bus."
    job = save(text_of(TRAINING + traceback(error, 1) + torchrun(1, 1)), "job.log")
    [finding] = failures(job, save(f"Mar  1 10:01:50 n7 kernel: {xid}\n", "kern.txt"))
    assert (finding["cause"], finding["hosts"]) == ("gpu_hardware", ["n7"])
    assert finding["evidence"][:2] == [f"kern.txt: {xid}", f"job.log: {error}"]
    assert "--exclude=n7" in finding["advice"]


def test_a_hang_that_the_job_outlived_is_a_restart(save):
    text = text_of(TRAINING) + dumps.watchdog_log([0, 1, 3], "new") + text_of(logs.megatron(rows(80)[30:]))
    result = report(save(text))
    assert [each["id"] for each in result["findings"]] == ["restart"]
    assert [(each["state"], each["lost_steps"], each["lost_ns"]) for each in result["attempts"]] == [
        ("hung", 10, 20e9)
    ]
    parts = {part["name"]: part["ns"] for part in result["run_time"]["parts"]}
    assert (parts["training"], parts["restarts"], result["run_time"]["total_ns"]) == (160e9, 20e9, 180e9)


NCCL = "n7:1:2 [0] a.cc:9 NCCL WARN "


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([NCCL + "NET/IB : mlx5_0:1 Got async error event: port error"], "network"),
        ([NCCL + "NET/IB : mlx5_0:1 Got non-fatal async event: port error(10)"], "network"),
        ([NCCL + "ncclOsSocketPollConnect to 10.0.0.2<41> failed with error No route to host"], "network"),
        (["error: StepId=7.0 exceeded virtual memory limit (9 > 8), being killed"], "host_memory"),
        (
            traceback("RuntimeError: unable to mmap 8 bytes from file <a>: Cannot allocate memory (12)", 2),
            "host_memory",
        ),
        (traceback("torch.OutOfMemoryError: Allocation on device ", 2), "gpu_memory"),
    ],
)
def test_each_release_has_its_own_words(save, lines, cause):
    assert ending(save(text_of(TRAINING + lines + traceback(LOST_PEER, 1))))[1] == cause


@pytest.mark.parametrize(
    ("lines", "state", "cause"),
    [
        (["TERM_MEMLIMIT: job killed after reaching LSF memory usage limit."], "failed", "host_memory"),
        (["TERM_PREEMPT: job killed after preemption.", "Exited with exit code 1."], "stopped", "preempted"),
        (["TERM_OWNER: job killed by owner.", "Exited with exit code 130."], "stopped", "signal"),
        (["Exited with exit code 1."], "failed", "unknown"),
        ([*traceback(OUT_OF_MEMORY, 3), "Exited with exit code 1."], "failed", "gpu_memory"),
        (["=>> PBS: job killed: vmem 9000 exceeded limit 8000"], "failed", "host_memory"),
        (["=>> PBS: job killed: cput 9000 exceeded limit 8000"], "stopped", "time_limit"),
        (["MPI_ABORT was invoked on rank 3 in communicator MPI_COMM_WORLD"], "failed", "unknown"),
        (
            [
                "[n1:77] *** An error occurred in MPI_Allreduce",
                "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-02-01T00:02:00 ***",
            ],
            "failed",
            "unknown",
        ),
    ],
)
def test_the_last_words_of_lsf_pbs_and_mpi(save, lines, state, cause):
    assert ending(save(text_of(TRAINING + lines)))[:2] == (state, cause)


def test_ranks_whose_data_ran_out_are_counted(save):
    ends = [line for rank in (2, 0, 4) for line in traceback("StopIteration", rank)]
    [finding] = failures(save(text_of(TRAINING + ends)))
    assert finding["message"].startswith("The data ran out on 3 ranks.")
    assert finding["message"].endswith("rank 2 raised StopIteration. The same happened on ranks 0 and 4.")


@pytest.mark.parametrize(("step", "cause"), [(199, "uneven_inputs"), (100, "mismatch")])
def test_other_collectives_at_the_end_of_an_epoch(save, step, cause):
    bars = [f"Epoch 0: {logs.bar(done, 200, done, f', loss={9 - done / 50}')}" for done in range(1, step + 1)]
    odd = dumps.watchdog_log([3], "new").replace("NumelIn=8", "NumelIn=1")
    assert ending(save(text_of(bars) + dumps.watchdog_log(range(3), "new") + odd)) == ("hung", cause, [3], [])


@pytest.mark.parametrize(
    ("first_bad", "expected"), [(101, "weights"), (102, "optimizer"), (130, "divergence")]
)
def test_a_jump_right_after_a_resume_is_put_down_to_it(save, first_bad, expected):
    later = [row._replace(loss=row.loss + 6 * (row.step >= first_bad)) for row in rows(150)[100:]]
    lines = [*logs.megatron(rows(112)), CANCELLED.format("TIME LIMIT"), *logs.megatron(later)]
    first, second = report(save(text_of(lines)))["findings"]
    assert (first["id"], first["cause"]) == ("loss_spike" if first_bad == 130 else "bad_resume", expected)
    assert (second["id"], second["cause"]) == ("restart", "time_limit")


def test_a_flood_of_errors_keeps_the_first(save):
    result = report(save(text_of(traceback(OUT_OF_MEMORY, 3) + traceback(LOST_PEER, 1) * 21_000)))
    assert (result["ending"]["cause"], quality(result)["log_events_left_out"]) == ("gpu_memory", 5000)


def test_no_credential_is_quoted(save, tmp_path):
    path = save(text_of(traceback("OSError: cannot reach https://me:hidden-word@example.com/a", 0)))
    ampscope("import", path, "-o", tmp_path / "run.db")
    assert b"hidden-word" not in (tmp_path / "run.db").read_bytes()
    assert ending(tmp_path / "run.db") == ("failed", "exception", [0], [])


def test_a_loggers_name_does_not_part_torchruns_exit_from_its_summary(tmp_path):
    logger = "[2024-03-01 10:02:00,000] torch.distributed.elastic.multiprocessing.api: [ERROR]"
    ended = [f"{logger} failed (exitcode: 1) local_rank: 3 (pid: 77)", *torchrun(1, 11)[1:]]
    path = tmp_path / "job.err"
    path.write_text("\n".join([*traceback("KeyError: 'labels'"), *ended, ""]))
    assert report(path)["ending"]["ranks"] == [11]
