"""The backward pass, and when each gradient is ready."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from ..comm import collectives
from ..core import compat, nvtx, patching
from ..core.capture import Capture
from ..core.containment import contained, shielded
from ..core.job import BACKWARD, job
from ..core.probes import Probe, Watch
from ..fingerprints.tensors import fingerprinter
from ..frameworks import detection
from ..numerics import locating
from . import forward, models, module_times, operators, updates, usage

_MANY_GRADIENTS = 1000


def _mark_gradients(cleanup: contextlib.ExitStack) -> None:
    step = job.step
    # So many hooks take long enough to pass for a stall of the job's, so one step must do.
    if job.gradients_marked > _MANY_GRADIENTS:
        return
    parameters = models.trainable_parameters()
    job.gradients_marked = len(parameters)
    for index, (name, parameter) in enumerate(parameters):
        elements = getattr(parameter, "_local_tensor", parameter).numel()
        size = elements * (collectives.state.compressed_element_size or parameter.element_size())

        own = {"elements": elements, "dtype": models.dtype_name(parameter.dtype), "name": name}

        def ready(_: object, index: int = index, size: int = size, own: Any = own) -> None:
            nvtx.mark("gradient", step=step, index=index, bytes=size, **own)

        cleanup.callback(_unhook, parameter, parameter.register_hook(shielded(ready)))


def _unhook(parameter: Any, handle: Any) -> None:
    handle.remove()
    # Otherwise autograd would still take the GIL in every step, to call no hook.
    if not parameter._backward_hooks:
        parameter._backward_hooks = None


def _marks_gradients() -> bool:
    # Where weights are sharded, the parameters that the model shows are not those that get the gradients.
    if job.settings.get("sharding") in ("fsdp1", "fsdp2", "zero3") or compat.compiles_autograd():
        return False
    return job.samples.each_weight and job.backwards == job.backwards_in_last_step


def _time_modules(roots: list[Any], cleanup: contextlib.ExitStack) -> None:
    if module_times.is_due() and not job.is_paused:
        with contained("module times"):
            module_times.mark_backward(roots, cleanup)


def _fingerprint(roots: list[Any], cleanup: contextlib.ExitStack, is_inner: bool) -> None:
    if job.samples.tensors and not (job.is_paused or job.capture):
        with contained("fingerprints"):
            fingerprinter.backward_begins(roots, cleanup, is_inner)


def _sampled_pass(roots: list[Any]) -> Watch:
    with contextlib.ExitStack() as cleanup:
        if _marks_gradients():
            with contained("gradient marks"):
                _mark_gradients(cleanup)
        if job.samples.operators:
            with contained("operators"):
                cleanup.enter_context(operators.counter.counting("backward", roots))
        _time_modules(roots, cleanup)
        _fingerprint(roots, cleanup, is_inner=False)
        yield


def _pass_replayed(roots: list[Any]) -> None:
    job.backwards += 1
    updates.state.backward_begins(roots)


def _captured_pass(roots: list[Any], capture: Capture) -> Watch:
    losses = [root.detach() for root in roots if isinstance(root, torch.Tensor) and root.numel() == 1]
    capture.defer(_pass_replayed, losses if len(losses) == len(roots) else [])
    operators.counter.learn_from(roots)
    with capture.phase("backward"):
        job.in_backward = True
        try:
            yield
        finally:
            job.backward_ends()


def whole_pass(roots: list[Any], weight: Any = None) -> Watch:
    if job.capture:
        yield from _captured_pass(roots, job.capture)
        return
    job.work_begins()
    job.backwards += 1
    if job.backwards == 1 and job.step <= 1:
        job.configure(framework=detection.in_charge())
    updates.state.backward_begins(roots, weight)
    with BACKWARD:
        if locating.enabled:
            locating.locator.backward_begins(roots)
        # A process's memory hardly falls within a step, and takes system calls to read.
        # The second pass has the first one's gradients beside its activations, and later ones hold no more.
        if job.device is not None and job.backwards <= 2:
            usage.state.memory.backward_begins()
        job.in_backward = True
        try:
            if any(job.samples):
                yield from _sampled_pass(roots)
            else:
                yield
        finally:
            job.backward_ends()
    updates.state.backward_ended()


def _inner_pass(roots: list[Any]) -> Watch:
    """A reentrant checkpoint runs a backward pass of its own."""
    with contextlib.ExitStack() as cleanup:
        _time_modules(roots, cleanup)
        _fingerprint(roots, cleanup, is_inner=True)
        yield


def backward_called(tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> Watch | None:
    given = [tensors] if isinstance(tensors, torch.Tensor) else tensors
    roots = list(given) if isinstance(given, (list, tuple)) else []
    if job.in_backward:
        return _inner_pass(roots)
    weight = next(iter(grad_tensors), None) if isinstance(grad_tensors, (list, tuple)) else grad_tensors
    return whole_pass(roots, weight) if forward.may_train() else None


def _engine_called(_engine: Any, /, tensors: Any = (), *args: Any, **kwargs: Any) -> Watch | None:
    """backward() is seen before it gets here, and autograd.grad() accumulates no gradient."""
    accumulates = kwargs.get("accumulate_grad", len(args) > 5 and args[5])
    if accumulates and not job.in_backward and forward.may_train():
        return whole_pass(list(tensors))
    return operators.engine_runs(tensors, kwargs.get("create_graph", len(args) > 2 and args[2]))


def install() -> None:
    """Megatron and others call autograd's engine directly. It has no state, so a subclass can stand in."""
    kind = type(torch.autograd.Variable._execution_engine)
    run = patching.built_in_for(kind.run_backward, Probe(_engine_called), "_EngineBase.run_backward")
    members = {"run_backward": run, "__module__": kind.__module__, "__slots__": ()}
    torch.autograd.Variable._execution_engine = type(kind.__name__, (kind,), members)()
