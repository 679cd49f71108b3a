"""The time that the hook takes on a sampled step, which the analyzers must not take for a stall."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Iterator

from . import forks, native


class OwnTime:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._nanoseconds = 0
        self._claims = self._is_measuring = self.was_measured = False

    @contextlib.contextmanager
    def measured(self) -> Iterator[None]:
        """The collector is off meanwhile, so what is freed again before the end sets off no collection."""
        if self._is_measuring:
            yield
            return
        start, collects = time.monotonic_ns(), gc.isenabled()
        try:
            self._is_measuring = self.was_measured = True
            gc.disable()
            yield
        finally:
            self._is_measuring = False
            self._nanoseconds += time.monotonic_ns() - start
            if collects:
                gc.enable()

    def claim_collections(self) -> None:
        """Until the step ends, the hook's objects have a part in any automatic collection."""
        self._claims = True
        native.claim_collections(gc.get_threshold()[0] if gc.isenabled() else 0)

    def take(self) -> int:
        nanoseconds, self._nanoseconds, self.was_measured = self._nanoseconds, 0, False
        if self._claims:
            self._claims = False
            nanoseconds += native.claim_collections(0)
        return nanoseconds


own_time = OwnTime()
forks.reset_in_children(own_time)
