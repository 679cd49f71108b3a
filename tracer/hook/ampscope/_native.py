"""The functions of libampscope_nvtx.so. Without that library they do nothing."""

from __future__ import annotations

import ctypes
import enum
import os
import sys
import types
from collections.abc import Callable
from typing import Any

_FILE = "libampscope_nvtx.so"


def _load(holder: object) -> Any:
    package = os.path.dirname(os.path.realpath(__file__))
    # The copy in site-packages has the library inside it. The other lies in lib/ampscope/python.
    path = os.path.join(package, _FILE)
    if not os.path.exists(path):
        path = os.path.join(package, "..", "..", "..", _FILE)
    try:
        loaded = ctypes.PyDLL(os.environ.get("AMPSCOPE_NVTX_LIBRARY") or path)
        loaded.ampscope_add_functions(ctypes.py_object(holder))
    except (OSError, AttributeError) as error:
        print(f"ampscope: this job is not annotated: {error}. Set AMPSCOPE_NVTX_LIBRARY.", file=sys.stderr)
        return None
    return loaded


class Flight(enum.IntEnum):
    """How the range of a collective that the host times comes to its end."""

    PLAIN = 0  # When it completes or, if its Work has no future, when it has been waited for.
    BUCKET = 1  # Likewise, and DDP waits for it after the backward pass.
    AWAITED = 2  # Its caller waits for it at once, so it needs no callback.
    BETWEEN_STAGES = 3  # With its pipeline's schedule, if nothing else ends it.


def _function(name: str, otherwise: object = None) -> Any:
    return getattr(_functions, name, lambda *args: otherwise)


_functions = types.SimpleNamespace()
library = _load(_functions)

mark: Callable[[str], None] = _function("mark")
# Begins a range, which may end on any thread.
start: Callable[[str], int] = _function("start", 0)
end: Callable[[int], None] = _function("end")

# flights.cpp
follow: Callable[[Any, int, Flight], None] = _function("follow")
is_in_flight: Callable[[Any], bool] = _function("is_in_flight", False)
any_in_flight: Callable[[], bool] = _function("any_in_flight", False)
waited_for: Callable[[Any], None] = _function("waited_for")
end_flights_between_stages: Callable[[], None] = _function("end_flights_between_stages")
# Begins a range `blocked` that lasts while any bucket is in flight, or until `unblock`.
block_on_buckets: Callable[[], None] = _function("block_on_buckets")
unblock: Callable[[], None] = _function("unblock")
callbacks_due: Callable[[], int] = _function("callbacks_due", 0)

# readings.cpp. With `_extremes.HOST_READABLE` and a tensor:
host_bounds: Callable[[tuple[Any, ...], Any], tuple[float, float] | None] = _function("host_bounds")
# With the locator, a site, a tensor, and whether that is differentiable. It takes the locator's `shortcut`
# if it can, and otherwise calls its `measure`.
read: Callable[[Any, Any, Any, bool], None] = _function("read")
# Given the locator and a site, these are hooks for a node of autograd's and for a weight.
read_results: Callable[[Any, Any, Any, Any], None] = _function("read_results")
read_weight_gradient: Callable[[Any, Any, Any], None] = _function("read_weight_gradient")

# routine.cpp
load_routine: Callable[[tuple[Any, ...]], None] = _function("load_routine")
run_routine: Callable[[int], None] = _function("run_routine")
# The place in the program that it had reached, or else the thread that is running instructions now.
stop_routine: Callable[[], tuple[int | None, int | None]] = _function("stop_routine", (0, None))
# The call's slot, if it is the next of the routine.
enter: Callable[[Any, tuple[Any, ...], dict[str, Any]], int | None] = _function("enter")
leave: Callable[[int, Any], bool] = _function("leave", False)
# For a call that has raised.
unwind: Callable[[int], bool] = _function("unwind", False)
span_in_slot: Callable[[int], int] = _function("span_in_slot", 0)
take_open_call: Callable[[int], tuple[tuple[Any, ...], dict[str, Any]]] = _function("take_open_call")

os.register_at_fork(after_in_child=_function("forget_flights"))
os.register_at_fork(after_in_child=_function("forget_routine"))
