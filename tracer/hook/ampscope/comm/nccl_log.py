"""Has NCCL write its log into the spool, where the job would have had no log at all."""

from __future__ import annotations

import os
from typing import Any

from ..core import compat
from ..core.job import job, spool

_VARIABLES = ("NCCL_DEBUG", "NCCL_DEBUG_FILE")
_putenv = os.putenv


def _job_configures_log() -> bool:
    """Whether the job or its site has configured NCCL's log. There is only one, so theirs is kept."""
    if any(name.startswith(("NCCL_DEBUG", "NCCL_ENV_PLUGIN")) for name in os.environ):
        return True
    for path in (os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf"), "/etc/nccl.conf"):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, errors="replace") as file:
                if any(line.startswith("NCCL_DEBUG") for line in file):
                    return True
    return False


def _putenv_of_job(name: Any, value: Any, /) -> None:
    """NCCL may not start until the first collective, so the job can still ask for a log of its own."""
    if os.fsdecode(name).startswith("NCCL_DEBUG"):
        withdraw()
    _putenv(name, value)


def request(backend: object) -> None:
    """The variables are set behind os.environ, so that the job does not see them."""
    if not spool or os.putenv is not _putenv or "nccl" not in str(backend or "nccl").lower():
        return
    if not compat.nccl_logs_quietly() or _job_configures_log():
        return
    stem = os.path.join(spool, f"{os.uname().nodename}-")
    # NCCL prints its log if it cannot open the file.
    open(f"{stem}{os.getpid()}.nccl", "a").close()
    _putenv("NCCL_DEBUG_FILE", stem.replace("%", "%%") + "%p.nccl")
    # NCCL ignores case. The odd spelling lets a child's sitecustomize.py tell our value from the job's.
    _putenv("NCCL_DEBUG", "iNFO")
    os.putenv = _putenv_of_job


def withdraw() -> None:
    """NCCL reads them once, as it starts."""
    if os.putenv is _putenv_of_job:
        os.putenv = _putenv
        for name in _VARIABLES:
            os.unsetenv(name)


def install() -> None:
    if spool:
        job.at_step_end.append(withdraw)
