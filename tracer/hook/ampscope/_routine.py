"""Spares most steps the hook's Python.

A step leaves the CPU's caches full of other things, so each watcher runs cold, and all of them together take
some percent of a short step. But most steps make the same calls as the one before. So the watchers run one
ordinary step while _learning.py writes down what they do. If that step leaves them in the state that they
began it in, they would do the same again for the same calls, and routine.cpp does it in their place.

It checks each call against what the watcher `needs`. At the first that differs, such as for a skipped update
or an evaluation, and before each sampled step, it hands over: the watchers get the state that they had at
that point of the learnt step, and go on from there. So a recording is the same with a routine as without.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import _bad_batches, _effects, _forks, _native, _patching, _sampling, _usage
from ._learning import Call, Learner, Lesson, Span
from ._patching import PLAIN, Keywords, Watch, Watcher
from ._progress import Progress
from ._steps import job

# Learning makes a step longer, which a shorter run would not repay.
_FIRST_STEP_TO_LEARN = 21
_LONGEST_WAIT = 1000
# A lesson is dropped when so many starts in a row do not get through a step.
_MOST_FAILURES = 4


class _Silent(_effects.Effects):
    """For a watcher whose effects the routine has seen to. `spans` are the ranges that it began."""

    def __init__(self, spans: Iterable[int]) -> None:
        self._spans = iter(spans)

    def start(self, text: str) -> int:
        return next(self._spans, 0)

    def start_numbered(self, text: str, number: Callable[[], int]) -> int:
        return self.start(text)

    def _leave_out(self, *args: Any, **kwargs: Any) -> None:
        pass

    mark = end = follow = do = do_with = do_with_call = _leave_out


class _OpenCall(NamedTuple):
    """One that the routine entered and has handed over."""

    call: Call
    before: Progress
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    step: int


class Routine(_patching.Driver):
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._step = 0
        self._learner: Learner | None = None
        self._lesson: Lesson | None = None
        self._learns_from = _FIRST_STEP_TO_LEARN
        self._wait = 1
        self._failures = 0
        # The step in which the routine was started, until it has handed over.
        self._running_since: int | None = None
        # By the id of their keywords.
        self._open: dict[int, _OpenCall] = {}
        self._apart: set[Watch] = set()

    def begin(self, watcher: Watcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch | None:
        rule, learner = _effects.rule_of(watcher), self._learner
        if rule.stands_apart() and not (learner and rule.needs):
            watch = PLAIN.begin(watcher, args, kwargs)
            if watch is not None:
                self._apart.add(watch)
            return watch
        if self._running_since is not None and not self._hand_over():
            return None
        watch = (learner or PLAIN).begin(watcher, args, kwargs)
        # The call would belong to two steps.
        if job.step != self._step:
            self._step = job.step
            self.interrupt()
        self._stop_if_spoilt()
        return watch

    def finish(self, watch: Watch | Keywords, returned: bool, result: object) -> None:
        if not isinstance(watch, dict) and watch in self._apart:
            self._apart.remove(watch)
            return PLAIN.finish(watch, returned, result)
        if self._running_since is not None and not self._hand_over():
            return
        resumed = self._resume(watch) if isinstance(watch, dict) else watch
        if resumed is not None:
            (self._learner or PLAIN).finish(resumed, returned, result)
        self._stop_if_spoilt()
        if job.step != self._step:
            self._step = job.step
            self._between_steps()

    def interrupt(self) -> None:
        if self._running_since is not None:
            self._hand_over()
        if self._learner:
            self._give_up()

    def _stop_if_spoilt(self) -> None:
        if self._learner and self._learner.is_spoilt:
            self._give_up()

    def _give_up(self) -> None:
        self._learner = self._lesson = None
        self._learns_from = job.step + self._wait
        self._wait = min(4 * self._wait, _LONGEST_WAIT)

    def _between_steps(self) -> None:
        if self._learner:
            self._adopt(self._learner)
        steps = _sampling.ordinary_steps_from(job.step)
        if not steps or self._open or job.marks_own_steps:
            return
        if self._lesson and self._failures >= _MOST_FAILURES:
            self._give_up()
        elif self._lesson:
            self._failures += 1
            if Progress().is_as(self._lesson.before[0]):
                self._running_since = job.step
                _native.run_routine(steps)
        elif job.step >= self._learns_from and os.environ.get("AMPSCOPE_NO_ROUTINE") != "1":
            self._learner = Learner()
            _usage.state.sampled = True

    def _adopt(self, learner: Learner) -> None:
        if not (learner.is_whole and Progress().is_as(learner.lesson.before[0])):
            return self._give_up()
        _native.load_routine(tuple(learner.lesson.program))
        self._learner, self._lesson, self._failures = None, learner.lesson, 0

    def _hand_over(self) -> bool:
        """False inside an instruction of this thread's, as a signal handler may be."""
        with self._lock:
            lesson, since = self._lesson, self._running_since
            if lesson is None or since is None:
                return True
            while (stopped := _native.stop_routine())[0] is None:
                if stopped[1] == threading.get_ident():
                    return False
                time.sleep(0)
            if place := stopped[0]:
                lesson.before[place].restore(_current_span, mirrored=False)
                for slot, call in enumerate(lesson.calls):
                    if call.entered < place <= call.left:
                        args, kwargs = _native.take_open_call(slot)
                        self._open[id(kwargs)] = _OpenCall(
                            call, lesson.before[call.entered], args, kwargs, job.step
                        )
            if job.step > since:
                self._failures = 0
            # Learning costs about what ten steps save.
            if job.step > since + 10:
                self._wait = 1
            self._step, self._running_since = job.step, None
            return True

    def _resume(self, kwargs: Keywords) -> Watch | None:
        """Brings the call's watcher to its `yield`, from the state that it would have begun in."""
        with self._lock:
            if id(kwargs) not in self._open:
                return None
            call, before, args, kwargs, step = self._open.pop(id(kwargs))
            now, current_step = Progress(before), job.step
            before.restore(_current_span)
            job.step = step
            try:
                with _effects.through(_Silent(map(_native.span_in_slot, call.spans))):
                    return PLAIN.begin(call.watcher, args, kwargs)
            finally:
                now.restore()
                job.step = current_step


def _current_span(value: Any) -> Any:
    return _native.span_in_slot(value.slot) if isinstance(value, Span) else value


def install() -> None:
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    # Keeping bad batches looks into every step.
    if _native.library and has_gil and not _bad_batches.folder:
        _patching.driver = routine = Routine()
        _forks.reset_in_children(routine)
