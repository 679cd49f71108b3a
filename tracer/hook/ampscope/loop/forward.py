"""The calls of models and of compiled functions.

An outermost call is written down with a few facts. One with gradients is a forward pass. Whether one without
is a forward pass or an evaluation is for the analyzers to say.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import threading
from collections.abc import Generator
from typing import Any

import torch

from ..core import compat, forks, native, nvtx, patching
from ..core.capture import Capture
from ..core.containment import contained, note_failure
from ..core.job import UNDECIDED, job
from ..core.probes import Function, Probe, Watch
from ..fingerprints import parameters
from ..fingerprints.tensors import fingerprinter
from ..memory.evaluations import evaluation
from ..memory.tracing import tracer
from ..numerics import bad_batches, locating
from . import models, module_times, operators, precision, updates, usage

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_MOST_MODELS = 1000


class _Nesting(threading.local):
    depth = 0


class _CallsWithoutGradients:
    """An evaluation is not worth sampling, so only calls that the last step had too are sampled."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._in_this_step: collections.Counter[str] = collections.Counter()
        self._in_last_step: collections.Counter[str] = collections.Counter()

    def recurs(self, name: str) -> bool:
        if len(self._in_this_step) < _MOST_MODELS:
            self._in_this_step[name] += 1
        return job.step == 0 or 0 < self._in_this_step[name] <= self._in_last_step[name]

    def step_ends(self) -> None:
        if self._in_this_step or self._in_last_step:
            self._in_last_step, self._in_this_step = self._in_this_step, collections.Counter()


_nesting = _Nesting()
_without_gradients = _CallsWithoutGradients()
forks.reset_in_children(_without_gradients)


def _is_compiled(module: Any) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return True
    return "_orig_mod" in module._modules or getattr(module, "_compiled_call_impl", None) is not None


def may_train() -> bool:
    return job.trains or torch.utils.data.get_worker_info() is None


def _result() -> Generator[None, Any, Any]:
    return (yield)


def _region(callee: Any, name: str, args: Arguments, kwargs: Keywords, samples: bool = True) -> Watch:
    """Anything inside a compiled region is left alone, so that its graph stays as it is."""
    outermost = _nesting.depth == 0
    locates = locating.enabled and locating.locator.wants(name, outermost)
    timed = samples and module_times.is_due() and not job.is_paused
    inspects = samples and precision.is_due()
    fingerprints = samples and job.samples.tensors and fingerprinter.wants(name, outermost)
    if inspects and isinstance(callee, torch.nn.Module):
        precision.inspect(callee)
    traced = tracer.is_due and tracer.follows(samples and not job.is_paused, outermost)
    looks_inside = locates or timed or inspects or traced or fingerprints
    compiled = looks_inside and (not isinstance(callee, torch.nn.Module) or _is_compiled(callee))
    were_hidden = native.hide_inner_calls(compiled or not looks_inside)
    outer = tracer.enter(callee, (*args, *kwargs.values()), compiled) if traced else None
    _nesting.depth += 1
    try:
        if fingerprints:
            watch = locating.locator.watch_region(name, compiled, args, kwargs) if locates else _result()
            with fingerprinter.call(callee, compiled, (*args, *kwargs.values())) as results:
                results.append((yield from watch))
            return
        if not (locates or timed):
            yield
            return
        usage.state.sampled |= timed
        if timed:
            parameters.known.called.add(id(callee))
        with module_times.forward(callee, args, compiled, outermost) if timed else contextlib.nullcontext():
            if locates:
                yield from locating.locator.watch_region(name, compiled, args, kwargs)
            else:
                yield
    finally:
        _nesting.depth -= 1
        if outer:
            tracer.leave(outer)
        native.hide_inner_calls(were_hidden)


def _unseen() -> Watch:
    """For a call of which nothing is wanted."""
    were_hidden = native.hide_inner_calls(True)
    try:
        yield
    finally:
        native.hide_inner_calls(were_hidden)


def _pass_begins(callee: Any, args: Arguments, kwargs: Keywords) -> str:
    """Returns the fields of its batch."""
    updates.state.forward_begins()
    job.work_begins()
    updates.state.saw_forward = True
    if bad_batches.folder:
        with contained("the batch"):
            bad_batches.keeper.module_called(callee, args, kwargs)
    try:
        fields = usage.state.batch_fields(callee, args, kwargs)
    except Exception as error:
        note_failure("the batch", error)
        return ""
    if fields:
        updates.state.losses.batch_begins()
    return fields


@functools.lru_cache(_MOST_MODELS)
def _text_of(name: str, *flags: bool) -> str:
    keys = "gradients", "eval", "weights", "in_phase"
    return nvtx.text("model", name=name, **{key: 1 for key, is_set in zip(keys, flags) if is_set})


def _captured_call(
    capture: Capture, callee: Any, name: str, args: Arguments, kwargs: Keywords, learns: bool, *flags: bool
) -> Watch:
    gradients = torch.is_grad_enabled()
    batch = usage.captured_batch_fields(capture, callee, args, kwargs) if gradients and learns else ""
    if batch:
        capture.defer(updates.state.losses.batch_begins)
    if locating.enabled:
        message = "processes run modules in a CUDA graph, where --locate-overflow cannot measure them"
        nvtx.note("values_not_read", message, once=True)
    text = _text_of(name, gradients, *flags, gradients) + batch
    with capture.phase("forward" if gradients else UNDECIDED, text):
        yield from _region(callee, name, args, kwargs, samples=False)


def _outermost_call(
    callee: Any,
    name: str,
    args: Arguments,
    kwargs: Keywords,
    learns: bool,
    eval_mode: bool,
    has_weights: bool,
) -> Watch:
    gradients = torch.is_grad_enabled()
    if job.is_paused:
        evaluation.model_called(name, kwargs)
        yield from _region(callee, name, args, kwargs)
        return
    if job.capture:
        yield from _captured_call(job.capture, callee, name, args, kwargs, learns, eval_mode, has_weights)
        return
    batch = _pass_begins(callee, args, kwargs) if gradients and learns and may_train() else ""
    # A loop that marks a pass itself knows best what it is.
    in_phase = gradients or native.current_phase() is not None
    samples = in_phase or _without_gradients.recurs(name)
    if not samples or (gradients and eval_mode):
        evaluation.model_called(name, kwargs)
    elif batch:
        evaluation.ends()
    # A frozen encoder runs before the first step has begun.
    if not job.trains:
        if locating.enabled and updates.state.has_optimizer():
            yield from _region(callee, name, args, kwargs)
        elif not gradients:
            yield from _unseen()
        return
    span = native.start(_text_of(name, gradients, eval_mode, has_weights, in_phase) + batch)
    native.begin_phase("forward" if in_phase else UNDECIDED)
    job.phase_changes()
    if job.needs_count and gradients:
        operators.counter.add_call(name)
    try:
        if samples and job.samples.operators:
            with operators.counter.counting("forward" if in_phase else "inference"):
                yield from _region(callee, name, args, kwargs)
        else:
            yield from _region(callee, name, args, kwargs, samples)
    finally:
        native.end_phase()
        job.phase_changes()
        native.end(span)


def module_called(module: Any, /, *args: Any, **kwargs: Any) -> Watch | None:
    if compat.traces_model():
        return _unseen()
    if _nesting.depth or job.in_backward:
        return _region(module, models.facts_of(module).name if locating.enabled else "", args, kwargs)
    if native.current_phase() == "data":
        return _unseen()
    facts = models.facts_of(module)
    # A model may have run while it was frozen, before training began.
    may_have_thawed = job.step == 0 and not job.in_step and torch.is_grad_enabled()
    learns = facts.trainable or (may_have_thawed and models.has_trainable_weights(module))
    # A wrapper such as DDP may be left in training mode while its model is evaluated.
    eval_mode = not (module if torch.is_grad_enabled() else models.unwrapped(module)).training
    return _outermost_call(module, facts.name, args, kwargs, learns, eval_mode, facts.has_weights)


def _compiled_called(compiled: Function, /, *args: Any, **kwargs: Any) -> Watch | None:
    if compat.traces_model():
        return None
    function = inspect.unwrap(compiled, stop=inspect.ismethod)
    # Module.compile() compiles the very function that has the probe for modules.
    if function.__name__ == "_call_impl":
        return module_called(function.__self__, *args, **kwargs)
    if _nesting.depth or job.in_backward:
        return _region(function, function.__name__, args, kwargs) if _nesting.depth else None
    if native.current_phase() in ("data", "backward", "optimizer"):
        return None
    learns = updates.state.has_optimizer()
    return _outermost_call(function, function.__name__, args, kwargs, learns, False, False)


_COMPILED = Probe(_compiled_called, outermost=True, tells_function=True)


def compiling(model: Any = None, *args: Any, **options: Any) -> Watch:
    """What torch.compile makes of a module is a module, and is seen as any other is."""
    if inspect.isfunction(model) or inspect.ismethod(model):
        compiled = yield
        if compiled is not model and inspect.isfunction(compiled):
            yield patching.shell_of(compiled, _COMPILED, "a compiled function")


def install() -> None:
    job.at_step_end.append(_without_gradients.step_ends)
    torch.nn.modules.module.register_module_module_registration_hook(models.remember_parent)
    patching.never_compile(models.remember_parent.__code__)
    if locating.enabled:
        job.configure(locate_overflow=1)
