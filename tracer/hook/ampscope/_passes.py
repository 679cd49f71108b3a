"""Data loading, and the forward and backward passes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from . import (
    _bad_batches,
    _collectives,
    _effects,
    _flops,
    _frameworks,
    _locating,
    _models,
    _module_times,
    _nvtx,
    _patching,
    _pauses,
    _progress,
    _updates,
    _usage,
)
from ._patching import Watch
from ._steps import Phase, current_phase, job, pause

# Engines that scale the loss and drop steps out of our sight.
_OWN_SCALING = ("deepspeed.", "megatron.", "colossalai.", "apex.")
_MANY_GRADIENTS = 1000


class _Nesting(threading.local, _patching.Gate):
    """Closed inside the outermost module, unless something needs to see the inner ones."""

    def __init__(self) -> None:
        self.closed = False
        self.depth = 0


class _OutsideLoop(_patching.Gate):
    """The loop does not wait for a thread that fetches ahead, whose loader tells only its batch size."""

    @property
    def closed(self) -> bool:  # type: ignore[override]
        return job.step > 2 and threading.get_ident() != job.thread


_nesting = _Nesting()
_progress.keep(_nesting, mirrored=("closed",))
_FORWARD, _NO_PHASE = Phase("forward"), contextlib.nullcontext()


def _inspects() -> bool:
    """Autocast may be on for inner modules only. The limit is for a job that never leaves step 0."""
    return job.step == 0 and job.in_step and job.modules_inspected < 10_000


def _inspect_precision(module: Any) -> None:
    weight = next(module.parameters(), None)
    if weight is None or not weight.is_floating_point():
        return
    dtype = weight.dtype
    if weight.is_cuda and job.device is None:
        job.device = weight.device.index
        job.announce()
    if hasattr(torch, "get_autocast_dtype"):
        if (weight.is_cuda or weight.is_cpu) and torch.is_autocast_enabled(weight.device.type):
            dtype = torch.get_autocast_dtype(weight.device.type)
    elif weight.is_cuda and torch.is_autocast_enabled():
        dtype = torch.get_autocast_gpu_dtype()
    elif weight.is_cpu and torch.is_autocast_cpu_enabled():
        dtype = torch.get_autocast_cpu_dtype()
    computes_in(dtype)
    if type(module).__module__.startswith(_OWN_SCALING):
        _updates.state.expects_scaler = True


def computes_in(dtype: Any) -> None:
    """The narrowest type stands for the job."""
    if "dtype" not in job.settings or (dtype.itemsize < 4 and job.settings["dtype"] != "fp16"):
        job.configure(dtype=_models.dtype_name(dtype))
    if dtype == torch.float16:
        _updates.state.expects_scaler = True


def _is_compiled(module: Any) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return True
    return "_orig_mod" in module._modules or getattr(module, "_compiled_call_impl", None) is not None


def _may_train() -> bool:
    return bool(torch.is_grad_enabled() and (job.trains or torch.utils.data.get_worker_info() is None))


def _is_trainable(module: Any) -> bool:
    if _models.facts_of(module).trainable:
        return True
    # A model may have run while it was frozen, before training began.
    return job.step == 0 and not job.in_step and _may_train() and _models.has_trainable_weights(module)


@contextlib.contextmanager
def _counted_forward() -> Iterator[None]:
    _usage.state.sampled = True
    with _FORWARD, _flops.counter.counting():
        yield


def _outermost_call(callee: Any) -> contextlib.AbstractContextManager[None]:
    """A loop that marks a pass itself knows best what it is."""
    if job.is_paused:
        return _NO_PHASE
    if current_phase() is None and _pauses.state.is_evaluation(callee):
        return pause("evaluation")
    return _counted_forward() if _flops.is_due() else _FORWARD


def _times_modules() -> bool:
    return _module_times.is_due() and not job.is_paused


def _run_region(callee: Any, name: str, compiled: bool, inputs: Any) -> Watch:
    """Anything inside a compiled region is left alone, so that its graph stays as it is."""
    outermost = _nesting.depth == 0
    locating = _locating.enabled and _locating.locator.wants(name, outermost)
    was_closed = _nesting.closed
    _nesting.depth += 1
    try:
        with _outermost_call(callee) if outermost and not job.in_backward else _NO_PHASE:
            timed = _times_modules()
            _nesting.closed = compiled or not (locating or timed or _inspects())
            if timed:
                _usage.state.sampled = True
            with _module_times.forward(callee, inputs[0], compiled, outermost) if timed else _NO_PHASE:
                if locating:
                    args = (callee, *inputs[0]) if isinstance(callee, torch.nn.Module) else inputs[0]
                    yield from _locating.locator.watch_region(name, compiled, args, inputs[1])
                else:
                    yield
    finally:
        _nesting.depth -= 1
        _nesting.closed = was_closed


def _forward_begins(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    _updates.state.forward_begins()
    job.work_begins()
    _updates.state.saw_forward = True
    with _patching.contained("the batch"):
        _usage.state.model_called(callee, args, kwargs)
        if _bad_batches.folder:
            _bad_batches.keeper.module_called(callee, args, kwargs)


def _name_of(module: Any) -> str:
    return _models.facts_of(module).name


def _same_call(needs: _effects.Needs, /, *args: Any, **kwargs: Any) -> None:
    needs.equal_now(torch.is_grad_enabled)
    if torch.is_grad_enabled() and not job.in_backward:
        _usage.require_same_inputs(needs, args)


def _same_module(needs: _effects.Needs, module: Any, /, *args: Any, **kwargs: Any) -> None:
    # Inner modules are watched only to locate overflows.
    if _nesting.depth:
        return needs.same(module)
    _same_call(needs, *args)
    if torch.is_grad_enabled() and _models.is_bare(module):
        needs.equal(module, _models.is_bare)
        if _locating.enabled:
            needs.equal(module, _name_of)
    else:
        needs.same(module)
        needs.equal_now(weakref.ref(_models.unwrapped(module)), operator.attrgetter("training"))


@_effects.repeatable(_same_module)
def _module_call(module: Any, /, *args: Any, **kwargs: Any) -> Watch:
    if _nesting.depth == 0 and not job.in_backward:
        if current_phase() == "data":
            return
        if _is_trainable(module) and _may_train() and not job.is_paused:
            _forward_begins(module, args, kwargs)
        # A frozen encoder runs before the first step has begun.
        if not (job.trains or (_locating.enabled and _updates.state.has_optimizer())):
            _pauses.state.is_evaluation(module)
            return
    if _inspects():
        job.modules_inspected += 1
        _inspect_precision(module)
    name = _name_of(module) if _locating.enabled else ""
    yield from _run_region(module, name, _is_compiled(module), (args, kwargs))


def _watch_compiled_functions() -> None:
    original = torch.compile

    @functools.wraps(original)
    def compile(model: Any = None, *args: Any, **options: Any) -> Any:
        compiled = original(model, *args, **options)
        if (
            _patching.is_traced()
            or compiled is model
            or not (inspect.isfunction(model) or inspect.ismethod(model))
        ):
            return compiled
        # Module.compile() passes _call_impl, and the module itself is watched.
        if model.__name__ == "_call_impl":
            return compiled

        @_effects.repeatable(_same_call)
        def compiled_call(*args: Any, **kwargs: Any) -> Watch:
            if _nesting.depth == 0 and current_phase() in ("data", "backward", "optimizer"):
                return
            if _nesting.depth == 0 and _updates.state.has_optimizer() and _may_train() and not job.is_paused:
                _forward_begins(model, args, kwargs)
            if job.trains:
                yield from _run_region(model, model.__name__, True, (args, kwargs))

        return _patching.watched(compiled, compiled_call, _nesting)

    _patching.never_compile(compile)
    torch.compile = compile


def _mark_gradients(cleanup: contextlib.ExitStack) -> None:
    step = job.step
    # So many hooks take long enough to pass for a stall of the job's, so one step must do.
    if job.gradients_marked > _MANY_GRADIENTS:
        return
    parameters = _models.trainable_parameters()
    job.gradients_marked = len(parameters)
    for index, (name, parameter) in enumerate(parameters):
        elements = getattr(parameter, "_local_tensor", parameter).numel()
        size = elements * (_collectives.state.compressed_element_size or parameter.element_size())

        own = {"elements": elements, "dtype": _models.dtype_name(parameter.dtype), "name": name}

        def ready(_: object, index: int = index, size: int = size, own: Any = own) -> None:
            _nvtx.mark("gradient", step=step, index=index, bytes=size, **own)

        cleanup.callback(_unhook, parameter, parameter.register_hook(_patching.shielded(ready)))


def _unhook(parameter: Any, handle: Any) -> None:
    handle.remove()
    # Otherwise autograd would still take the GIL in every step, to call no hook.
    if not parameter._backward_hooks:
        parameter._backward_hooks = None


def _same_roots(needs: _effects.Needs, tensors: Any, *args: Any, **kwargs: Any) -> None:
    needs.equal(tensors, type)
    if isinstance(tensors, (list, tuple)):
        needs.equal(tensors, len)


@_effects.repeatable(_same_roots)
def _backward(tensors: Any, *args: Any, **kwargs: Any) -> Watch:
    given = [tensors] if isinstance(tensors, torch.Tensor) else tensors
    roots = list(given) if isinstance(given, (list, tuple)) else []
    if job.in_backward:
        # A reentrant checkpoint runs a backward pass of its own.
        with contextlib.ExitStack() as cleanup:
            _sample_modules(roots, cleanup)
            yield
    elif _may_train_backward():
        with backward_pass(roots):
            yield


def _sample_modules(roots: list[Any], cleanup: contextlib.ExitStack) -> None:
    if _times_modules():
        with _patching.contained("module times"):
            _module_times.mark_backward(roots, cleanup)


@contextlib.contextmanager
def backward_pass(roots: list[Any]) -> Iterator[None]:
    job.work_begins()
    job.backwards += 1
    if job.backwards == 1 and job.step <= 1:
        job.configure(framework=_frameworks.in_charge())
    _updates.state.backward_begins(roots)
    with Phase("backward"), contextlib.ExitStack() as cleanup:
        if _locating.enabled:
            _locating.locator.backward_begins(roots)
        if job.is_deeply_sampled and job.backwards == job.backwards_in_last_step and not _shards_weights():
            with _patching.contained("gradient marks"):
                _mark_gradients(cleanup)
        with _patching.contained("usage"):
            # A process's memory hardly falls within a step, and takes system calls to read.
            if job.device is not None:
                _effects.now().do(_usage.state.memory.backward_begins)
            if _flops.is_due():
                _usage.state.sampled = True
                cleanup.enter_context(_flops.counter.counting(backward_of=roots))
        _sample_modules(roots, cleanup)
        job.in_backward = True
        try:
            yield
        finally:
            job.in_backward = False
            _collectives.state.backward_ends()
    _updates.state.backward_ended()


def _shards_weights() -> bool:
    """The parameters that the model shows are then not those that get the gradients."""
    return job.settings.get("sharding") in ("fsdp1", "fsdp2", "zero3")


def _may_train_backward() -> bool:
    return job.trains or torch.utils.data.get_worker_info() is None


@_effects.repeatable()
def _load(source: Any) -> Watch:
    """Making an iterator starts the workers, which is part of the wait for data."""
    if not (job.trains or _updates.state.has_optimizer()):
        return
    in_loop = threading.get_ident() == job.thread
    if in_loop:
        _updates.state.batch_begins()
        if _locating.enabled:
            _locating.locator.batch_begins()
    with Phase("data") if in_loop else _NO_PHASE:
        result = yield
    if _bad_batches.folder and in_loop and not isinstance(source, torch.utils.data.DataLoader):
        _bad_batches.keeper.loader_gave(result)
    if torch.is_grad_enabled() and job.step <= 2:
        sampler = getattr(source, "_index_sampler", None)
        job.batch_size = getattr(sampler, "batch_size", None)
        if in_loop and not isinstance(source, torch.utils.data.DataLoader):
            job.batches[id(sampler)] += 1


def install() -> None:
    job.configure(torch_version=str(torch.__version__))
    _patching.watch(torch.nn.Module, "__call__", _module_call, _nesting)
    _patching.watch(torch.autograd, "backward", _backward)
    _patching.watch(torch.utils.data.DataLoader, "__iter__", _load, _OutsideLoop())
    _patching.watch(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", _load, _OutsideLoop())
    _watch_compiled_functions()
    torch.nn.modules.module.register_module_module_registration_hook(_models.remember_parent)
    _patching.never_compile(_models.remember_parent)
    _patching.never_compile(vars(_OutsideLoop)["closed"].fget)
    if _locating.enabled:
        job.configure(locate_overflow=1)
