"""On which steps the hook looks closer than on the others."""

from __future__ import annotations

_COUNTED_STEP = 1
_EARLY_MODULE_STEPS = frozenset((2, 9, 20, 50, 150))
# Up to here, the hook is still learning the job's settings.
_LAST_STEP_OF_SET_UP = 2
_PERIOD = 50


def is_sampled(step: int) -> bool:
    """A few steps after warm-up, and then enough to notice a drift."""
    return 3 <= step <= 7 or (step > 0 and step % 100 == 0)


def is_deeply_sampled(step: int) -> bool:
    """For what leaves a record of each layer or weight, which a long run could not hold as many of."""
    return is_sampled(step) and (step <= 200 or step == 500 or step % 1000 == 0)


def times_modules(step: int) -> bool:
    return step in _EARLY_MODULE_STEPS or step % 1000 == 450


def counts_flops(step: int) -> bool:
    return step == _COUNTED_STEP


def _is_ordinary(step: int) -> bool:
    return step > _LAST_STEP_OF_SET_UP and not (is_sampled(step) or times_modules(step))


def ordinary_steps_from(first: int) -> int:
    """How many come before the next one that is looked into."""
    step = first
    while _is_ordinary(step):
        # Past the first few, only multiples of the period are looked into.
        step += 1 if step < _PERIOD else _PERIOD - step % _PERIOD
    return step - first
