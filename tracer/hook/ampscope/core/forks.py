"""What a forked child, such as a DataLoader's worker, does with the state that it inherits."""

from __future__ import annotations

import ctypes
import os
from typing import Protocol


class Resettable(Protocol):
    def reset(self) -> None: ...


def reset_in_children(state: Resettable) -> None:
    """Gives each child a fresh state, and never releases the parent's.

    That may hold CUDA events, pinned memory and c10d's Work. Their destructors call CUDA, which refuses a
    forked child, or wait for threads that the child lacks.
    """

    def start_afresh() -> None:
        # A reference that nothing owns outlives even the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(state))))
        state.reset()

    os.register_at_fork(after_in_child=start_afresh)
