"""A profiler's Python frames name the function that loses the time."""

import re

import pytest
from support import report
from support.foreign import GEMM, host, kernel, kineto


def frame(name, start, duration, **place):
    return {**host(name, start, duration, "python_function"), **place}


def no_wait(at):
    return []


def stream_wait(at):
    return [host("cudaStreamSynchronize", at + 200, 3822, "cuda_runtime")]


def loaders_wait(at):
    return [{**each, "tid": 101} for each in stream_wait(at)]


def autograds_wait(at):
    """Its thread has no ranges, and launches onto the model's stream."""
    launch = host("cudaLaunchKernel", at + 150, 5, "cuda_runtime", correlation=at)
    return [*loaders_wait(at), {**launch, "tid": 101}, kernel(GEMM, at + 4020, 1, correlation=at)]


def pageable_copy(at):
    """As `.cpu()` does it: the copy's call waits, and the synchronisation comes once the GPU is idle."""
    copy = kernel("Memcpy DtoH (Device -> Pageable)", at + 4020, 1, correlation=at, bytes=4)
    return [
        host("cudaMemcpyAsync", at + 200, 3827, "cuda_runtime", correlation=at),
        {**copy, "cat": "gpu_memcpy"},
        host("cudaStreamSynchronize", at + 4028, 1, "cuda_runtime"),
    ]


def steps_that_idle(wait):
    """In each step of 10 ms, a kernel runs for 4 ms, and the GPU then idles while `log_loss` runs."""
    events = [frame("train.py(80): <module>", 0, 200_000)]
    for step in range(10):
        at = 10_000 * (step + 1)
        events += [
            host(f"ProfilerStep#{step}", at, 10_000),
            host("Optimizer.step#SGD.step", at + 9900, 50),
            frame("model.py(12): forward", at, 100),
            host("cudaLaunchKernel", at + 10, 5, "cuda_runtime", correlation=at - 1),
            kernel(GEMM, at + 20, 4000, correlation=at - 1),
            frame("train.py(30): fetch_loss", at + 100, 3930),
            frame("torch/_tensor.py(1100): __format__", at + 150, 3875),
            *wait(at),
            frame("train.py(40): log_loss", at + 4030, 5800),
            frame("tqdm/std.py(1198): update", at + 4100, 5600),
            frame("logging/__init__.py(1479): info", at + 4200, 5400),
            frame("loader.py(5): prefetch", at + 4300, 5000, tid=101),
            host("cudaLaunchKernel", at + 9910, 5, "cuda_runtime", correlation=at + 1),
            kernel(GEMM, at + 9920, 80, correlation=at + 1),
        ]
    return events


@pytest.mark.parametrize(
    ("wait", "name", "line", "function", "words"),
    [
        (stream_wait, "synchronisation", 30, "fetch_loss", "once per step in fetch_loss (train.py:30)"),
        (pageable_copy, "synchronisation", 30, "fetch_loss", "once per step in fetch_loss (train.py:30)"),
        (autograds_wait, "synchronisation", 30, "fetch_loss", "fetch_loss (train.py:30)"),
        (loaders_wait, "launch_bound", 40, "log_loss", "log_loss (train.py:40)"),
        (no_wait, "launch_bound", 40, "log_loss", "in update (std.py:1198), under log_loss (train.py:40)"),
    ],
)
def test_the_users_function_is_named(tmp_path, wait, name, line, function, words):
    trace = tmp_path / "trace.json"
    trace.write_bytes(kineto(steps_that_idle(wait)))
    (finding,) = [each for each in report(trace)["findings"] if each["id"] == name]
    assert finding["source"] == {"file": "train.py", "line": line, "function": function}
    assert words in finding["message"]


def test_a_wait_in_only_some_steps_says_in_how_many(tmp_path):
    events = steps_that_idle(stream_wait)
    for at in range(10_000, 110_000, 50_000):
        events += [
            host("cudaLaunchKernel", at + 4050, 5, "cuda_runtime", correlation=at + 2),
            kernel(GEMM, at + 4060, 500, correlation=at + 2),
            frame("train.py(50): check", at + 4250, 400),
            host("cudaStreamSynchronize", at + 4300, 262, "cuda_runtime"),
        ]
    trace = tmp_path / "trace.json"
    trace.write_bytes(kineto(events))
    (finding,) = [each for each in report(trace)["findings"] if each["id"] == "synchronisation"]
    assert re.search(r"once in [3-9] steps in check", " ".join(finding["evidence"]))
