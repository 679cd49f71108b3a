"""DeepSpeed's engine, which scales the loss, skips steps and runs the optimizer by itself."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from . import _locating, _norms, _patching, _purposes
from ._patching import Watch
from ._purposes import OTHER, Intent
from ._readback import snapshot
from ._steps import Phase, job
from ._updates import Attempt, state

_GRADIENTS, _PARAMETERS = Intent("gradients"), Intent("parameters")
_ZERO2, _ZERO3 = "DeepSpeedZeroOptimizer", "DeepSpeedZeroOptimizer_Stage3"
_FETCH = "PartitionedParameterCoordinator._PartitionedParameterCoordinator__all_gather_params"
# By module under `deepspeed`. Whatever else an update sends is a norm or a flag.
_PURPOSES = (
    ("runtime.engine", _GRADIENTS, "DeepSpeedEngine.allreduce_bucket", "DeepSpeedEngine.sparse_allreduce"),
    ("runtime.zero.stage_1_and_2", _GRADIENTS, f"{_ZERO2}.average_tensor", f"{_ZERO2}.allreduce_bucket"),
    ("runtime.zero.stage3", _GRADIENTS, f"{_ZERO3}._{_ZERO3}__avg_scatter_contiguous_grads"),
    ("runtime.zero.stage3", _GRADIENTS, f"{_ZERO3}._{_ZERO3}__avg_scatter_grads"),
    ("runtime.pipe.engine", _GRADIENTS, "PipelineEngine._exec_reduce_tied_grads"),
    ("runtime.utils", _PARAMETERS, "all_gather_dp_groups"),
    ("runtime.zero.partition_parameters", _PARAMETERS, "_dist_allgather_fn", "Init._allgather_param"),
    ("runtime.zero.partition_parameters", _PARAMETERS, "Init._allgather_params_coalesced"),
    ("runtime.zero.partition_parameters", _PARAMETERS, "Init._allgather_params_sequential"),
    ("runtime.zero.partitioned_param_coordinator", _PARAMETERS, _FETCH),
    ("runtime.zero.utils", OTHER, "assert_ints_same_as_other_ranks", "assert_lst_len_same_as_other_ranks"),
    ("runtime.pipe.p2p", Intent("pipeline"), "send", "recv"),
    ("moe.sharded_moe", Intent("experts"), "_AllToAll.forward"),
)


@contextlib.contextmanager
def _inside_engine() -> Iterator[None]:
    outer, state.inside_engine = state.inside_engine, True
    try:
        yield
    finally:
        state.inside_engine = outer


def _grad_scaler(engine: Any) -> Any:
    """Under `torch_autocast` in fp16, one of PyTorch's does the scaling."""
    own = getattr(engine, "torch_autocast_z0_gradscaler", None)
    return own or getattr(engine.optimizer, "torch_autocast_gradscaler", None)


def _loss_scale(engine: Any) -> Any:
    """A snapshot, or None if the loss is not scaled."""
    if scaler := _grad_scaler(engine):
        return snapshot(scaler._scale)
    if not engine.fp16_enabled():
        return None
    settings = getattr(engine.optimizer, "loss_scale_config", engine.optimizer)
    return snapshot(getattr(settings, "cur_scale", None))


def _describe_scaling(engine: Any) -> None:
    if scaler := _grad_scaler(engine):
        job.configure(loss_scale="dynamic", growth_interval=scaler._growth_interval)
    elif not engine.fp16_enabled():
        state.scaler_is_off = True
    elif engine.dynamic_loss_scale():
        window = (engine.dynamic_loss_scale_args() or {}).get("scale_window")
        job.configure(loss_scale="dynamic", growth_interval=window)
    else:
        job.configure(loss_scale=engine.loss_scale())


def _engine_made(engine: Any, /, *args: Any, **kwargs: Any) -> Watch:
    # Some releases run the optimizer once, to make its state.
    with _inside_engine():
        yield from _purposes.during_call(OTHER)
    # An engine that only infers, such as a reference model's, says nothing about the training.
    if getattr(engine, "basic_optimizer", None) is None:
        return
    stage = int(engine.zero_optimization_stage())
    job.configure(sharding=f"zero{stage}", overlap_comm=int(bool(stage and engine.zero_overlap_comm())))
    if stage:
        job.configure(reduce_bucket_size=int(engine.zero_reduce_bucket_size()))
    if getattr(engine, "pipeline_parallelism", False):
        job.passes_per_batch = engine.gradient_accumulation_steps()
        job.configure(stages=engine.mpu.get_pipe_parallel_world_size(), chunks=job.passes_per_batch)
    job.configure(samples_per_step=engine.train_batch_size())
    _describe_scaling(engine)


def _loss_given(loss: Any, scaled: Any) -> None:
    state.loss_is_scaled = True
    state.losses.scaled(loss, scaled)
    if _locating.enabled:
        _locating.locator.loss_found(loss)


def _scale(engine: Any, loss: Any) -> Watch:
    """For a loop that calls backward() on the loss itself."""
    if not _grad_scaler(engine):
        _loss_given(loss, (yield))


def _backward(engine: Any, loss: Any, *args: Any, scale_wrt_gas: bool = True, **kwargs: Any) -> Watch:
    """The last reductions come after autograd has finished."""
    job.work_begins()
    state.losses.divisor = engine.gradient_accumulation_steps() if scale_wrt_gas else 1
    _loss_given(loss, loss)
    with Phase("backward"), _inside_engine():
        yield


def _update(engine: Any, /, *args: Any, **kwargs: Any) -> Watch:
    tracked = state.track(engine.basic_optimizer)
    state.update_begins(tracked)
    # The engine decides, and may run its optimizer once for each group of weights, or not at all.
    tracked.through_scaler = tracked.decides_on_device = tracked.ran = True
    scale, skipped_before = _loss_scale(engine), engine.skipped_steps
    # With no wrapper of DeepSpeed's around it, the optimizer has the model's own weights and gradients.
    state.engine_optimizer = tracked if engine.optimizer is engine.basic_optimizer else None
    with Phase("optimizer"), _inside_engine():
        yield from _purposes.during_call(OTHER)
    # Some of those wrappers compute the norm only to clip by it, and otherwise leave it at 0.
    norm = snapshot(getattr(engine.optimizer, "_global_grad_norm", None))
    if (
        norm is not None
        and not (isinstance(norm, float) and norm <= 0)
        and engine.skipped_steps == skipped_before
    ):
        _norms.state.clipped(norm, engine.gradient_clipping())
    next_scale = _loss_scale(engine)
    found_inf = [float(engine.skipped_steps > skipped_before)]
    if _grad_scaler(engine) and scale is not None and next_scale is not None:
        # The engine does not learn of the steps that PyTorch's scaler skips.
        found_inf.append(snapshot(next_scale < scale))
    if state.losses.divisor is None:
        state.losses.divisor = engine.gradient_accumulation_steps()
    state.publish([Attempt(tracked, found_inf)], lambda: (scale, next_scale))
    state.update_ends([tracked])


def _watch(module: Any) -> None:
    engine = module.DeepSpeedEngine
    _patching.watch(engine, "__init__", _engine_made)
    _patching.watch(engine, "backward", _backward)
    _patching.watch(engine, "_take_model_step", _update)
    if hasattr(engine, "scale"):
        _patching.watch(engine, "scale", _scale)


def install() -> None:
    _patching.when_imported("deepspeed.runtime.engine", _watch)
    for module, intent, *paths in _PURPOSES:
        _purposes.declare(f"deepspeed.{module}", intent, *paths)
