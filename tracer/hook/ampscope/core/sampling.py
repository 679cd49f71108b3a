"""On which steps the hook looks closer than on the others."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

# By then, a job has as a rule compiled its graphs and ended its own profiler's first cycle.
LAST_COUNTED_STEP = 40
_EARLY_MODULE_STEPS = frozenset((2, 9, 20, 50, 150))
_EARLY_DIGEST_STEPS = _EARLY_MODULE_STEPS | {0, 1, 30, 75}


class Samples(NamedTuple):
    # A few steps after warm-up, and then enough to notice a drift.
    values: bool = False
    # For what leaves a record of each layer or weight, which a long run could not hold as many of.
    each_weight: bool = False
    module_times: bool = False
    operators: bool = False
    digests: bool = False
    # For --fingerprint.
    tensors: bool = False


_NONE = Samples()


def _steps_in(window: str) -> range:
    """Of "A:B", in which either may be left out. No steps for anything else."""
    found = re.fullmatch(r"(\d*):(\d*)", window)
    return range(int(found[1] or 0), int(found[2] or sys.maxsize)) if found else range(0)


_FINGERPRINTED = _steps_in(os.environ.get("AMPSCOPE_FINGERPRINT", ""))


def samples_of(step: int, needs_count: bool) -> Samples:
    values = 3 <= step <= 7 or (step > 0 and step % 100 == 0)
    # These lie in the windows that `record` opens by number.
    period = 1000 if step < 10_000 else 10_000 if step < 100_000 else 50_000
    module_times = step in _EARLY_MODULE_STEPS or step % period == 450
    # The profiler would add to the modules' times.
    operators = needs_count and step > 0 and not module_times
    digests = step in _EARLY_DIGEST_STEPS or step % (100 if step < 2000 else 1000) == 0
    # Fingerprints would pass for the modules' own time and operators.
    if tensors := step in _FINGERPRINTED:
        module_times, operators, digests = False, False, True
    if not (values or module_times or operators or digests or tensors):
        return _NONE
    each_weight = values and (step <= 200 or step == 500 or step % 1000 == 0)
    return Samples(values, each_weight, module_times, operators, digests, tensors)


def traces_memory(step: int) -> bool:
    """Besides the first step. These time their modules too, so that no further step is slowed."""
    return step in (2, 20) or (step % 50 == 0 and step > 150 and samples_of(step, False).module_times)


class Allowance:
    """Bounds the samples that the job's own doings set off: the first few, and then one in many steps."""

    _FIRST, _STEPS_APART = 16, 100

    def __init__(self) -> None:
        self._taken, self._last = 0, -1

    def take(self, step: int) -> bool:
        if step - self._last < (1 if self._taken < self._FIRST else self._STEPS_APART):
            return False
        self._taken, self._last = self._taken + 1, step
        return True
