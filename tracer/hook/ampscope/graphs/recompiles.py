"""Why torch.compile compiles a function again, and when it gives up."""

from __future__ import annotations

import re
import sys
import threading
import time
import types
from typing import Any, NamedTuple

from ..core import nvtx
from ..core.job import job
from ..core.probes import Watch

_LIMIT = re.compile(r"(recompile|cache[ _]size)[ _]limit")
_COMPILE_ID = re.compile(r"^[\d/!]+: ")
# A string that the job compares may be its training data.
_COMPARED_TEXT = re.compile(r"== .*['\"].*")


class _Attempt(NamedTuple):
    code: types.CodeType
    start: int
    earlier_failures: int


class _Thread(threading.local):
    attempt: _Attempt | None = None


_thread = _Thread()


def function_name() -> str:
    """Of the frame that this thread is compiling. What follows a graph break goes by its line."""
    if not _thread.attempt:
        return "graph"
    code = _thread.attempt.code
    # Dynamo puts a function of its own around a module of PyTorch's.
    if code.co_filename.endswith("external_utils.py"):
        return "module"
    owner = getattr(code, "co_qualname", "").rpartition(".")[0].rpartition(".")[2]
    name = re.sub(r"torch_dynamo_resume_in_(.*)_at_(\d+)", r"\1:\2", code.co_name)
    return f"{owner} {name}" if owner.isidentifier() else name


def _failures_of(code: types.CodeType) -> list[Any]:
    """Dynamo adds the failed guard of each compiled version, and that of the last one used first."""
    failures: list[Any] = sys.modules["torch._dynamo.utils"].guard_failures.get(code, [])
    return failures


def _report(hit_limit: bool) -> None:
    attempt, _thread.attempt = _thread.attempt, None
    failures = _failures_of(attempt.code)[attempt.earlier_failures :] if attempt else ()
    if not (attempt and failures and job.trains):
        return
    guard = _COMPILE_ID.sub("", str(failures[0]).partition("\n")[0].partition("  #")[0]).strip()
    code = attempt.code
    function = re.sub(r"torch_dynamo_resume_in_(.*)_at_\d+", r"\1", code.co_name)
    nvtx.mark(
        "recompile",
        step=job.step,
        duration_ns=time.monotonic_ns() - attempt.start,
        frames=nvtx.masked(f"{code.co_filename}\t{code.co_firstlineno}\t{function}"),
        guard=nvtx.masked(_COMPARED_TEXT.sub("== '...'", guard))[:300],
        hit_limit=hit_limit,
    )


def frame_compiled(code: types.CodeType, *args: Any, **kwargs: Any) -> Watch:
    _thread.attempt = _Attempt(code, time.monotonic_ns(), len(_failures_of(code)))
    yield
    _report(hit_limit=False)


def frame_refused(error: BaseException) -> None:
    _report(hit_limit=bool(_LIMIT.search(str(error))))
