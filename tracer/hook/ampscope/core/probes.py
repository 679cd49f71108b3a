"""The rows of the table of targets. native/probe.cpp carries them out."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, Optional

Function = Callable[..., Any]
# A watcher is for what must act inside the job. It gets a call's arguments. If it wants the result it is a
# generator, and gets that at its `yield`; if the call raises, only its `finally` and `with` blocks run.
# It may yield a tuple of other positional arguments, and yield a second time to give another result.
Watch = Generator[Any, Any, None]
Watcher = Callable[..., Optional[Watch]]


class Intent(NamedTuple):
    """What the collectives of a thread are for. The innermost call that has one decides."""

    purpose: str | None = None
    unit: str | None = None
    # The operations that it speaks for, or None for all.
    ops: tuple[str, ...] | None = None
    bucket: int | None = None


UNKNOWN, OTHER = Intent(), Intent("other")
ACTIVATIONS, GRADIENTS, PARAMETERS = Intent("activations"), Intent("gradients"), Intent("parameters")


class Collective(NamedTuple):
    """Where a collective's facts are among its positional arguments."""

    op: str
    array_at: int = 1
    # The array is one rank's part, and not the whole.
    per_rank: bool = False
    group_at: int = 0
    # The other end of a send or a receive. The tag follows it.
    peer_at: int | None = None
    # For a function that does not return the Work. It gets the result, and only if the host times the call.
    work_of: Function | None = None


class Probe(NamedTuple):
    watcher: Watcher | None = None
    phase: str | None = None
    intent: Intent | None = None
    # Gets the call's arguments. None leaves the intent as it is.
    intent_of: Callable[..., Intent | None] | None = None
    collective: Collective | None = None
    # It waits for the Work that is its first argument.
    waits: bool = False
    on_error: Callable[[BaseException], None] | None = None
    # It does nothing while native.hide_inner_calls() is in force.
    outermost: bool = False
    # The watcher gets the function itself before its arguments.
    tells_function: bool = False


class Target(NamedTuple):
    module: str
    # `function` or `Class.method`.
    path: str
    probe: Probe
    # Also in every subclass that has a method of its own by that name.
    subclasses: bool = False
    # See patching.py.
    in_place: bool = False

    def __str__(self) -> str:
        return f"{self.module}.{self.path}"


def targets_in(module: str, probe: Probe, *paths: str) -> Iterator[Target]:
    return (Target(module, path, probe) for path in paths)
