"""CUDA graphs. A replay is written down as the passes and the update that were captured.

All its kernels have one launch. So the phases come just before that launch, each with a range `graph` that
says how many of the graph's nodes are its own, and the analyzers give it those nodes' work.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
import weakref
from typing import Any, NamedTuple

import torch

from ..core import native, nvtx
from ..core.capture import Capture
from ..core.job import job
from ..core.probes import Watch
from ..flops.events import Reader
from ..loop import operators, updates


class _Graph(NamedTuple):
    capture: Capture
    operators: operators.Recording


# None for Inductor's, whose replays are calls of a compiled graph.
_graphs: weakref.WeakKeyDictionary[Any, _Graph | None] = weakref.WeakKeyDictionary()
_while_capturing = contextlib.ExitStack()
_reader = Reader()


def _is_inductors() -> bool:
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__", "").startswith("torch._inductor") for frame, _ in frames)


def capture_begins(graph: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    _graphs.pop(graph, None)
    if _is_inductors():
        _graphs[graph] = None
    elif job.trains and not (job.is_paused or job.capture):
        job.capture = Capture(torch.cuda.current_stream().cuda_stream)
        _graphs[graph] = own = _Graph(job.capture, operators.Recording(_reader))
        if job.needs_count:
            _while_capturing.enter_context(operators.counter.capturing(own.operators))


def capture_ends(graph: Any, /, *args: Any, **kwargs: Any) -> None:
    if (own := _graphs.get(graph)) and own.capture is job.capture:
        job.capture = None
        with _while_capturing:
            own.capture.begin_part(None)


def _note_what_is_hidden() -> None:
    message = "processes replay CUDA graphs whose phases, loss or update are not known"
    nvtx.note("graph_replays", message, once=True)


def _mark_parts(capture: Capture, cleanup: contextlib.ExitStack) -> None:
    if not capture.has_nodes:
        _note_what_is_hidden()
    job.hide_phases()
    for part, following in zip(capture.parts, capture.parts[1:]):
        model = native.start(part.model) if part.model else None
        if part.phase:
            native.begin_phase(part.phase)
        if capture.has_nodes:
            cleanup.callback(
                native.end, native.start(f"graph nodes={following.first_node - part.first_node}")
            )
        if part.phase:
            native.end_phase()
        if model is not None:
            native.end(model)


def _replay(capture: Capture, is_in_a_pass: bool) -> Watch:
    with contextlib.ExitStack() as cleanup:
        if not is_in_a_pass:
            updates.state.forward_begins()
            updates.state.saw_forward = True
            job.work_begins()
            _mark_parts(capture, cleanup)
        yield
    for deed in () if job.in_backward else capture.deeds:
        deed()


def replayed(graph: Any) -> Watch | None:
    own = _graphs.get(graph)
    if job.is_paused or not job.trains or (own is None and graph in _graphs):
        return None
    is_in_a_pass = job.in_backward or native.current_phase() is not None
    if job.needs_count:
        operators.counter.add_replay(own and own.operators)
    if own and any(part.phase for part in own.capture.parts):
        return _replay(own.capture, is_in_a_pass)
    if not (is_in_a_pass or job.marks_own_steps):
        _note_what_is_hidden()
    return None
