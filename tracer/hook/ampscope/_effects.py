"""What a watcher does beyond keeping track of where the loop is. _routine.py says why it must declare that.

A watcher that is `repeatable` may change only state that is given to _progress.keep(), and must do all else
through `now()`. Which way it goes may depend only on that state and on what its `needs` require.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

from . import _native

Function = Callable[..., Any]
AnyFunction = TypeVar("AnyFunction", bound=Function)


class Effects:
    """These simply happen. Subclasses also learn them, or leave them out."""

    def mark(self, text: str) -> None:
        _native.mark(text)

    def start(self, text: str) -> int:
        return _native.start(text)

    def end(self, span: int) -> None:
        _native.end(span)

    def start_numbered(self, text: str, number: Callable[[], int]) -> int:
        """A range whose text ends in a number that differs from step to step."""
        return _native.start(f"{text}{number()}")

    def follow(self, work: Any, span: int, kind: _native.Flight) -> None:
        """Ends the span when `work`, which is the watched call's result, completes."""
        if work is None:
            _native.end(span)
        else:
            _native.follow(work, span, kind)

    def do(self, action: Callable[[], object], *functions: Function) -> None:
        """Work on a step's values, which no step can be spared. Each function gets the last one's result."""
        DIRECT.do_with(action(), *functions)

    def do_with(self, value: Any, *functions: Function) -> None:
        """Passes an argument or the result of the watched call through each function in turn."""
        for function in functions:
            value = function(value)

    def do_with_call(self, action: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """`args` and `kwargs` must be all that the watched call was given."""
        action(*args, **kwargs)

    def irregular(self) -> None:
        """The watcher has gone a way that depends on more than it can declare."""


DIRECT = Effects()


class _Current(threading.local):
    effects = DIRECT


_current = _Current()


def now() -> Effects:
    return _current.effects


@contextlib.contextmanager
def through(effects: Effects) -> Iterator[None]:
    outer, _current.effects = _current.effects, effects
    try:
        yield
    finally:
        _current.effects = outer


class Needs(Protocol):
    """What must be the same for a later call to count as a repeat of this one."""

    def same(self, argument: Any) -> None:
        """The very same object."""

    def equal(self, argument: Any, *functions: Function) -> None:
        """What the functions make of it, each in turn."""

    def equal_now(self, probe: Callable[[], Any], *functions: Function) -> None:
        """Likewise, of something that is not an argument."""

    def same_signature(self) -> None:
        """The same keywords, and arguments of the same types."""

    def same_members(self, argument: Any) -> None:
        """Likewise, of a mapping or a sequence."""

    def irregular(self) -> None:
        """No call is a repeat of this one."""


class Rule(NamedTuple):
    # Gets a `Needs` and the call's arguments. Without it, no step with such a call is repeated.
    needs: Function | None = None
    # True when the watcher changes no kept state and reads only what is mirrored. It can then run amid a
    # repeated step.
    stands_apart: Callable[[], bool] = bool


UNDECLARED = Rule()


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def rule_of(watcher: Function) -> Rule:
    return getattr(watcher, "rule", UNDECLARED)


def _with_rule(watcher: AnyFunction, rule: Rule) -> AnyFunction:
    vars(watcher)["rule"] = rule
    return watcher


def repeatable(
    needs: Function = _nothing, *, stands_apart: Callable[[], bool] = bool
) -> Callable[[AnyFunction], AnyFunction]:
    return lambda watcher: _with_rule(watcher, Rule(needs, stands_apart))


def apart(watcher: AnyFunction) -> AnyFunction:
    """For a watcher that runs as it is in every step, repeated or not."""
    return _with_rule(watcher, Rule(stands_apart=lambda: True))


def same_receiver(needs: Needs, receiver: Any, /, *args: Any, **kwargs: Any) -> None:
    needs.same(receiver)
