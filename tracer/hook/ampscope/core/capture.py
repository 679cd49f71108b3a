"""What a job does while a CUDA graph is captured. None of it happens then, and all of it at each replay."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_MOST_PARTS = 1000
# Kernels, copies and memsets, of each of which CUPTI gives one record.
_NODES_OF_WORK = (0, 1, 2)
_CAPTURE_IS_ACTIVE = 1


@functools.cache
def _driver() -> Any:
    """None for a GPU of another maker."""
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None


class Part(NamedTuple):
    """A stretch of the capture in one phase, or in none."""

    phase: str | None
    # The text of the range `model`, if that is what it began with.
    model: str | None
    first_node: int


class Capture:
    def __init__(self, stream: int) -> None:
        self.parts = [Part(None, None, 0)]
        # The calls that read what a replay has computed, or that follow from it.
        self.deeds: list[Callable[[], None]] = []
        self.has_nodes = hasattr(_driver(), "cuStreamGetCaptureInfo_v2")
        self._stream = ctypes.c_void_p(stream)
        self._is_work: dict[int, bool] = {}

    def defer(self, function: Callable[..., None], *args: Any) -> None:
        """A tensor among the arguments keeps its place in the graph's memory, where each replay writes it."""
        self.deeds.append(functools.partial(function, *args))

    @contextlib.contextmanager
    def phase(self, name: str, model: str | None = None) -> Iterator[None]:
        outer = self.parts[-1].phase
        self.begin_part(name, model)
        try:
            yield
        finally:
            self.begin_part(outer)

    def begin_part(self, phase: str | None, model: str | None = None) -> None:
        self.has_nodes = self.has_nodes and len(self.parts) < _MOST_PARTS and self._look_at_nodes()
        self.parts.append(Part(phase, model, sum(self._is_work.values())))

    def _look_at_nodes(self) -> bool:
        """CUDA lets a graph be read while it is captured. Each of these calls returns 0 if it succeeds."""
        driver, to = _driver(), ctypes.byref
        status, graph, count, kind = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_int()
        if (
            driver.cuStreamGetCaptureInfo_v2(self._stream, to(status), None, to(graph), None, None)
            or status.value != _CAPTURE_IS_ACTIVE
            or driver.cuGraphGetNodes(graph, None, to(count))
        ):
            return False
        nodes = (ctypes.c_void_p * count.value)()
        if count.value and driver.cuGraphGetNodes(graph, nodes, to(count)):
            return False
        for node in set(nodes) - self._is_work.keys():
            if driver.cuGraphNodeGetType(ctypes.c_void_p(node), to(kind)):
                return False
            self._is_work[node] = kind.value in _NODES_OF_WORK
        return True
