"""Writes down one step's watched calls and their effects, as a program for routine.cpp."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
import operator
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from . import _effects, _native, _patching, _progress
from ._effects import Effects, Function
from ._patching import Watch
from ._progress import Progress

_MOST_INSTRUCTIONS = 50_000
# The state is copied at each moment, and has a part for each optimizer. Some jobs have one for each weight.
_MOST_PARTS_OF_STATE = 50
_DEEPEST_ARGUMENT = 3


class Operation(enum.IntEnum):
    # Each of these three is a moment, at which the instructions up to the next moment run.
    ENTER = 0  # `subject` is the watcher. The call is held in `slot`, or is not seen to leave if that is -1.
    LEAVE = 1
    UNWIND = 2  # The call raises, as a checkpoint's recomputation does once it has what it needs.
    REQUIRE = 3  # Unless the recipe gives `subject`, the moment is not this one. These come first in it.
    START = 4  # A range, into `slot`. The recipe, if there is one, gives a number to end its text with.
    END = 5
    FOLLOW = 6  # The call's result ends the range in `slot`. `number` is the kind of flight.
    APPLY = 7  # Runs the recipe.


class Source(enum.IntEnum):
    """What the first function of a recipe is given."""

    NOTHING = 0
    ARGUMENTS = 1
    KEYWORDS = 2
    RESULT = 3
    CALL = 4  # Both arguments and keywords, unpacked.


class Recipe(NamedTuple):
    source: Source = Source.NOTHING
    functions: tuple[Function, ...] = ()

    def then(self, *functions: Function) -> Recipe:
        return Recipe(self.source, (*self.functions, *map(_safe_to_repeat, functions)))


NO_RECIPE = Recipe()


class Instruction(NamedTuple):
    operation: Operation
    recipe: Recipe = NO_RECIPE
    subject: object = None
    slot: int = 0
    number: int = 0  # For a moment, the thread.
    text: str = ""


class Span(int):
    """A range that a repeated step begins anew, and holds in `slot`."""

    slot = 0


@dataclasses.dataclass
class Call:
    watcher: Function
    thread: int
    # The place in the program where it is entered, and the slots of the ranges that begin there.
    entered: int
    spans: range
    left: int = 0


@dataclasses.dataclass
class Lesson:
    program: list[Instruction] = dataclasses.field(default_factory=list)
    # By slot.
    calls: list[Call] = dataclasses.field(default_factory=list)
    spans: int = 0
    # The state before each moment, by its place in the program.
    before: dict[int, Progress] = dataclasses.field(default_factory=dict)


def _safe_to_repeat(function: Function) -> Function:
    inner = function.func if isinstance(function, functools.partial) else function
    is_python = isinstance(inner, (types.FunctionType, types.MethodType))
    return _patching.shielded(function) if is_python else function


def _paths_to(value: Any, inside: Any, depth: int) -> Iterator[tuple[Any, ...]]:
    if inside is value:
        yield ()
    elif depth and isinstance(inside, (tuple, list, dict, collections.UserDict)):
        for key, each in enumerate(inside) if isinstance(inside, (tuple, list)) else inside.items():
            for path in _paths_to(value, each, depth - 1):
                yield (key, *path)


def _cannot_repeat(needs: _effects.Needs, /, *args: Any, **kwargs: Any) -> None:
    needs.irregular()


class Learner(Effects):
    """Lets each effect happen, and writes it down."""

    def __init__(self) -> None:
        self.lesson = Lesson()
        self.is_spoilt = False
        self._progress: Progress | None = None
        # The slot and the arguments of each call under way.
        self._open: dict[Watch, tuple[int, dict[Source, Any]]] = {}
        self._in_moment = threading.Lock()
        self._given: dict[Source, Any] = {}

    @property
    def is_whole(self) -> bool:
        return not (self.is_spoilt or self._open)

    def begin(self, watcher: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch | None:
        lesson, needs = self.lesson, _effects.rule_of(watcher).needs
        place, spans, thread = len(lesson.program), lesson.spans, threading.get_ident()
        given = {Source.ARGUMENTS: args, Source.KEYWORDS: kwargs}
        with self._moment(Instruction(Operation.ENTER, subject=watcher, slot=-1, number=thread), given):
            try:
                (needs or _cannot_repeat)(self, *args, **kwargs)
            except Exception as error:  # Such as for an object that allows no weak reference.
                _patching.pass_on_signal(error)
                self.irregular()
            watch = _patching.PLAIN.begin(watcher, args, kwargs)
        if watch is not None and not self.is_spoilt:
            slot = len(lesson.calls)
            lesson.calls.append(Call(watcher, thread, place, range(spans, lesson.spans)))
            lesson.program[place] = lesson.program[place]._replace(slot=slot)
            self._open[watch] = slot, given
        return watch

    def finish(self, watch: Watch, returned: bool, result: object) -> None:
        if watch not in self._open:
            self.irregular()
            return _patching.PLAIN.finish(watch, returned, result)
        slot, given = self._open.pop(watch)
        self.lesson.calls[slot].left = len(self.lesson.program)
        leave = Instruction(
            Operation.LEAVE if returned else Operation.UNWIND, slot=slot, number=threading.get_ident()
        )
        with self._moment(leave, {Source.RESULT: result, **given}):
            _patching.PLAIN.finish(watch, returned, result)

    @contextlib.contextmanager
    def _moment(self, instruction: Instruction, given: dict[Source, Any]) -> Iterator[None]:
        # Two threads at once would have no order to repeat.
        if len(self.lesson.program) > _MOST_INSTRUCTIONS or not self._in_moment.acquire(blocking=False):
            self.irregular()
            yield
            return
        try:
            self._progress = self.lesson.before[len(self.lesson.program)] = Progress(self._progress)
            if len(self._progress) > _MOST_PARTS_OF_STATE:
                self.irregular()
            self.lesson.program.append(instruction)
            self._given, mirrored = given, _progress.mirrored_values()
            with _effects.through(self):
                yield
            for holder, name, before in mirrored:
                if (value := getattr(holder, name)) != before:
                    self._apply(Recipe().then(functools.partial(setattr, holder, name, value)))
        except BaseException:
            self.irregular()
            raise
        finally:
            self._given = {}
            self._in_moment.release()

    def _recipe_for(self, value: Any) -> Recipe:
        for source, inside in self._given.items():
            for path in _paths_to(value, inside, _DEEPEST_ARGUMENT):
                return Recipe(source, tuple(map(operator.itemgetter, path)))
        self.irregular()
        return Recipe()

    def _add(self, operation: Operation, recipe: Recipe = NO_RECIPE, **fields: Any) -> None:
        self.lesson.program.append(Instruction(operation, recipe, **fields))

    def _apply(self, recipe: Recipe) -> None:
        self._add(Operation.APPLY, recipe)

    def _require(self, recipe: Recipe, value: Any, functions: tuple[Function, ...]) -> None:
        for function in functions:
            value = function(value)
        self._add(Operation.REQUIRE, recipe.then(*functions), subject=value)

    def same(self, argument: Any) -> None:
        # Unlike its id, this cannot pass to another object.
        self.equal(argument, weakref.ref)

    def equal(self, argument: Any, *functions: Function) -> None:
        self._require(self._recipe_for(argument), argument, functions)

    def same_signature(self) -> None:
        for source in (Source.ARGUMENTS, Source.KEYWORDS):
            self._require_members(Recipe(source), self._given[source])

    def same_members(self, argument: Any) -> None:
        self._require_members(self._recipe_for(argument), argument)

    def _require_members(self, recipe: Recipe, members: Any) -> None:
        types_of = functools.partial(map, type), tuple
        if not isinstance(members, Mapping):
            return self._require(recipe, members, types_of)
        self._require(recipe, members, (tuple,))
        if members:
            self._require(recipe, members, (operator.methodcaller("values"), *types_of))

    def equal_now(self, probe: Callable[[], Any], *functions: Function) -> None:
        self._require(Recipe().then(probe), probe(), functions)

    def mark(self, text: str) -> None:
        self.irregular()
        super().mark(text)

    def start(self, text: str) -> int:
        return self._started(super().start(text), text, NO_RECIPE)

    def start_numbered(self, text: str, number: Callable[[], int]) -> int:
        return self._started(super().start_numbered(text, number), text, Recipe().then(number))

    def _started(self, identity: int, text: str, number: Recipe) -> int:
        span = Span(identity)
        span.slot, self.lesson.spans = self.lesson.spans, self.lesson.spans + 1
        self._add(Operation.START, number, slot=span.slot, text=text)
        return span

    def _slot_of(self, span: int) -> int:
        if isinstance(span, Span):
            return span.slot
        self.irregular()
        return 0

    def end(self, span: int) -> None:
        self._add(Operation.END, slot=self._slot_of(span))
        super().end(span)

    def follow(self, work: Any, span: int, kind: _native.Flight) -> None:
        if work is not self._given.get(Source.RESULT):
            self.irregular()
        self._add(Operation.FOLLOW, slot=self._slot_of(span), number=kind)
        super().follow(work, span, kind)

    def do(self, action: Callable[[], object], *functions: Function) -> None:
        self._apply(Recipe().then(action, *functions))
        with _effects.through(_effects.DIRECT):
            super().do(action, *functions)

    def do_with(self, value: Any, *functions: Function) -> None:
        self._apply(self._recipe_for(value).then(*functions))
        with _effects.through(_effects.DIRECT):
            super().do_with(value, *functions)

    def do_with_call(self, action: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if list(map(id, args)) != list(map(id, self._given[Source.ARGUMENTS])):
            self.irregular()
        self._apply(Recipe(Source.CALL).then(action))
        with _effects.through(_effects.DIRECT):
            super().do_with_call(action, args, kwargs)

    def irregular(self) -> None:
        self.is_spoilt = True
