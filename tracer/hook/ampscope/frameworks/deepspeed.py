"""DeepSpeed's engine, which scales the loss, skips steps and runs the optimizer by itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..core.job import BACKWARD, OPTIMIZER, job
from ..core.probes import GRADIENTS, OTHER, PARAMETERS, Intent, Probe, Target, Watch, targets_in
from ..core.readback import snapshot
from ..fingerprints import replicas
from ..loop import pauses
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


def _replicas_in(engine: Any) -> replicas.Claims:
    is_sharded = engine.zero_optimization_stage() == 3
    shared, own = replicas.of_group(engine.data_parallel_group), replicas.of_group(None, is_sharded)
    for parameter in engine.module.parameters():
        is_expert = not getattr(parameter, "allreduce", True)
        yield parameter, own if is_sharded or is_expert else shared


def _engine_made(engine: Any, /, *args: Any, **kwargs: Any) -> Watch:
    # Some releases run the optimizer once, to make its state.
    yield from inside_engine()
    # An engine that only infers, such as a reference model's, says nothing about the training.
    if getattr(engine, "basic_optimizer", None) is None:
        return
    replicas.declare(engine, _replicas_in)
    stage = int(engine.zero_optimization_stage())
    job.configure(sharding=f"zero{stage}", overlap_comm=int(bool(stage and engine.zero_overlap_comm())))
    if stage:
        job.configure(reduce_bucket_size=int(engine.zero_reduce_bucket_size()))
    if getattr(engine, "pipeline_parallelism", False):
        job.passes_per_batch = engine.gradient_accumulation_steps()
        job.configure(stages=engine.mpu.get_pipe_parallel_world_size(), chunks=job.passes_per_batch)
    job.configure(samples_per_step=engine.train_batch_size())
    _describe_scaling(engine)


def _scale_loss(engine: Any, loss: Any) -> Watch:
    """For a loop that calls backward() on the loss itself."""
    if not _grad_scaler(engine):
        loss_given(loss, (yield))


def _backward(engine: Any, loss: Any, *args: Any, scale_wrt_gas: bool = True, **kwargs: Any) -> Watch:
    """The last reductions come after autograd has finished."""
    job.work_begins()
    state.losses.divisor = engine.gradient_accumulation_steps() if scale_wrt_gas else 1
    loss_given(loss, loss)
    with BACKWARD:
        yield from inside_engine()


def _update(engine: Any, /, *args: Any, **kwargs: Any) -> Watch:
    tracked = state.track(engine.basic_optimizer)
    job.own_count = engine.global_steps - job.step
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


def targets() -> Iterator[Target]:
    """Whatever else an update sends is a norm or a flag."""
    runtime, engine = "deepspeed.runtime", "deepspeed.runtime.engine"
    yield Target(engine, "DeepSpeedEngine.__init__", Probe(_engine_made, intent=OTHER))
    yield Target(engine, "DeepSpeedEngine.backward", Probe(_backward))
    yield Target(engine, "DeepSpeedEngine.scale", Probe(_scale_loss))
    yield Target(engine, "DeepSpeedEngine._take_model_step", Probe(_update, intent=OTHER))
    saves = "DeepSpeedEngine.save_checkpoint", "DeepSpeedEngine.save_16bit_model"
    yield from targets_in(engine, pauses.CHECKPOINT, *saves)
    yield Target(f"{runtime}.utils", "clip_grad_norm_", Probe(norms.clip))

    reduces, zero = Probe(intent=GRADIENTS), f"{runtime}.zero"
    zero2, zero3 = "DeepSpeedZeroOptimizer", "DeepSpeedZeroOptimizer_Stage3"
    yield from targets_in(
        engine, reduces, "DeepSpeedEngine.allreduce_bucket", "DeepSpeedEngine.sparse_allreduce"
    )
    yield from targets_in(
        f"{zero}.stage_1_and_2", reduces, f"{zero2}.average_tensor", f"{zero2}.allreduce_bucket"
    )
    scatters = f"{zero3}._{zero3}__avg_scatter_contiguous_grads", f"{zero3}._{zero3}__avg_scatter_grads"
    yield from targets_in(f"{zero}.stage3", reduces, *scatters)
    yield Target(f"{runtime}.pipe.engine", "PipelineEngine._exec_reduce_tied_grads", reduces)

    gathers, coordinator = Probe(intent=PARAMETERS), "PartitionedParameterCoordinator"
    yield Target(f"{runtime}.utils", "all_gather_dp_groups", gathers)
    at_once = "Init._allgather_params_coalesced", "Init._allgather_params_sequential"
    yield from targets_in(
        f"{zero}.partition_parameters", gathers, "_dist_allgather_fn", "Init._allgather_param", *at_once
    )
    fetches = f"{coordinator}._{coordinator}__all_gather_params"
    yield Target(f"{zero}.partitioned_param_coordinator", fetches, gathers)

    checks = "assert_ints_same_as_other_ranks", "assert_lst_len_same_as_other_ranks"
    yield from targets_in(f"{zero}.utils", Probe(intent=OTHER), *checks)
    yield from targets_in(f"{runtime}.pipe.p2p", Probe(intent=Intent("pipeline")), "send", "recv")
    yield Target("deepspeed.moe.sharded_moe", "_AllToAll.forward", Probe(intent=Intent("experts")))
