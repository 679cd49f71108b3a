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
    package = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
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
# With a setting's name and its value. See nvtx.masked().
mask: Callable[[str, str], str] = _function("mask", "")

# phases.cpp
begin_phase: Callable[[str], None] = _function("begin_phase")
end_phase: Callable[[], None] = _function("end_phase")
current_phase: Callable[[], str | None] = _function("current_phase")

# flights.cpp
is_in_flight: Callable[[Any], bool] = _function("is_in_flight", False)
any_in_flight: Callable[[], bool] = _function("any_in_flight", False)
waited_for: Callable[[Any], None] = _function("waited_for")
end_flights_between_stages: Callable[[], None] = _function("end_flights_between_stages")
# Begins a range `blocked` that lasts while any bucket is in flight, or until `unblock`.
block_on_buckets: Callable[[], None] = _function("block_on_buckets")
unblock: Callable[[], None] = _function("unblock")
callbacks_due: Callable[[], int] = _function("callbacks_due", 0)

# collectives.cpp. It takes torch.Tensor, the descriptions by their facts, and the function that adds one.
set_up_collectives: Callable[[type, Any, Any], None] = _function("set_up_collectives")
# Of all the collectives that this process has called.
bytes_sent: Callable[[], int] = _function("bytes_sent", 0)
current_intent: Callable[[], Any] = _function("current_intent")
# Whether this thread is in a collective that the host times, and whose function does not return the Work.
awaits_work: Callable[[], bool] = _function("awaits_work", False)
begin_coalescing: Callable[[], None] = _function("begin_coalescing")
end_coalescing: Callable[[], None] = _function("end_coalescing")

# collector.cpp. The first is for gc.callbacks, and does nothing until the second has been given gc.get_count.
collector_runs: Callable[[str, dict[str, int]], None] = _function("collector_runs")
mark_collections: Callable[[Any], None] = _function("mark_collections")
# With the youngest generation's threshold, automatic collections are timed and not marked; 0 ends that.
# It returns their time since the last call.
claim_collections: Callable[[int], int] = _function("claim_collections", 0)

# probe.cpp
on_failure: Callable[[Callable[[str, Exception], None]], None] = _function("on_failure")
use_compiler_switch: Callable[[Callable[[object], object]], None] = _function("use_compiler_switch")
# Between two steps. Two processes differ by more than the hook costs, so its benchmark compares within one.
suspend_probes: Callable[[bool], None] = _function("suspend_probes")
# For this thread. It returns what held before.
hide_inner_calls: Callable[[bool], bool] = _function("hide_inner_calls", False)

# stand_ins.cpp. The last three take the address that the first gives for a name and a Probe.
make_probe: Callable[[str, Any], int] = _function("make_probe")
for_shell: Callable[[int], Callable[..., Any]] = _function("for_shell")
as_built_in: Callable[[int, Any, str, str], Any] = _function("as_built_in")
in_place: Callable[[int, Any], None] = _function("in_place")

# stack_samples.cpp. The first returns whether it was the process's first call.
set_up_stack_samples: Callable[[Any, Any, Any, str, int, int], bool] = _function(
    "set_up_stack_samples", False
)
# As a step begins: whether it may be sampled, and whether to mark the callers of its collectives too.
sample_stacks_in_step: Callable[[bool, bool], None] = _function("sample_stacks_in_step")
take_stack_sample: Callable[[], None] = _function("take_stack_sample")
end_stack_samples: Callable[[], None] = _function("end_stack_samples")

for _state in ("flights", "phases", "coalescing", "collections", "stack_samples"):
    os.register_at_fork(after_in_child=_function(f"forget_{_state}"))
