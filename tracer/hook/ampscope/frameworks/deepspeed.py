"""DeepSpeed's engine, which scales the loss, skips steps and runs the optimizer by itself."""

from __future__ import annotations

from typing import Any

from ..core.job import BACKWARD, OPTIMIZER, job
from ..core.probes import Watch
from ..core.readback import snapshot
from ..loop.scalers import loss_given
from ..loop.updates import inside_engine, state
from ..numerics import norms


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


def engine_made(engine: Any, /, *args: Any, **kwargs: Any) -> Watch:
    # Some releases run the optimizer once, to make its state.
    yield from inside_engine()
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


def scale_loss(engine: Any, loss: Any) -> Watch:
    """For a loop that calls backward() on the loss itself."""
    if not _grad_scaler(engine):
        loss_given(loss, (yield))


def backward(engine: Any, loss: Any, *args: Any, scale_wrt_gas: bool = True, **kwargs: Any) -> Watch:
    """The last reductions come after autograd has finished."""
    job.work_begins()
    state.losses.divisor = engine.gradient_accumulation_steps() if scale_wrt_gas else 1
    loss_given(loss, loss)
    with BACKWARD:
        yield from inside_engine()


def update(engine: Any, /, *args: Any, **kwargs: Any) -> Watch:
    tracked = state.track(engine.basic_optimizer)
    state.update_begins(tracked)
    # The engine decides, and may run its optimizer once for each group of weights, or not at all.
    tracked.through_scaler = tracked.decides_on_device = tracked.ran = True
    scale, skipped_before = _loss_scale(engine), engine.skipped_steps
    # With no wrapper of DeepSpeed's around it, the optimizer has the model's own weights and gradients.
    state.engine_optimizer = tracked if engine.optimizer is engine.basic_optimizer else None
    with OPTIMIZER:
        yield from inside_engine()
    # Some of those wrappers compute the norm only to clip by it, and otherwise leave it at 0.
    norm = snapshot(getattr(engine.optimizer, "_global_grad_norm", None))
    if (
        norm is not None
        and not (isinstance(norm, float) and norm <= 0)
        and engine.skipped_steps == skipped_before
    ):
        norms.state.clipped(norm, engine.gradient_clipping())
    next_scale = _loss_scale(engine)
    found_inf = [float(engine.skipped_steps > skipped_before)]
    if _grad_scaler(engine) and scale is not None and next_scale is not None:
        # The engine does not learn of the steps that PyTorch's scaler skips.
        found_inf.append(snapshot(next_scale < scale))
    if state.losses.divisor is None:
        state.losses.divisor = engine.gradient_accumulation_steps()
    state.publish({tracked: tracked.as_part(found_inf)}, (scale, next_scale))
    state.update_ends([tracked])
