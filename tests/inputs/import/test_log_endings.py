"""Logs of jobs that died."""

import pytest
from support import ampscope, logs, report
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
