"""Megatron-Core's schedules and optimizers, under Megatron-LM or any other loop."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..core.job import FORWARD, OPTIMIZER, job, pause
from ..core.probes import GRADIENTS, OTHER, PARAMETERS, Intent, Probe, Target, Watch, targets_in
from ..core.readback import can_read, snapshot
from ..fingerprints import replicas
from ..loop import pauses
from ..loop.updates import inside_engine, state
from ..numerics import norms

# The loss's key in Megatron-LM, in a plain loop, and in NeMo.
_LOSS_NAMES = "lm loss", "loss", "avg"


def _describe_layout(micro_batches: int, micro_batch_size: Any) -> None:
    groups: Any = sys.modules["megatron.core.parallel_state"]
    # A loop may pass its own groups around instead, and the layout then follows from the traffic.
    if not groups.model_parallel_is_initialized():
        return
    stages, data = groups.get_pipeline_model_parallel_world_size(), groups.get_data_parallel_world_size()
    job.state_layout(
        pipeline=stages,
        data=data,
        context=groups.get_context_parallel_world_size(),
        tensor=groups.get_tensor_model_parallel_world_size(),
        expert=groups.get_expert_model_parallel_world_size(),
    )
    if stages > 1:
        own_stages = groups.get_virtual_pipeline_model_parallel_world_size() or 1
        job.passes_per_batch = micro_batches * own_stages
        job.configure(stages=stages, virtual_stages=stages * own_stages, chunks=micro_batches)
    if isinstance(micro_batch_size, int):
        job.configure(samples_per_step=micro_batch_size * micro_batches * data)


def _replicas_in(chunk: Any) -> replicas.Claims:
    """An uninitialised weight lacks Megatron's tensor-parallel attribute, so its shape is checked too."""
    groups: Any = sys.modules["megatron.core.parallel_state"]
    if not groups.model_parallel_is_initialized():
        return
    data = replicas.of_group(groups.get_data_parallel_group(with_context_parallel=True))
    everywhere = replicas.of_group(groups.get_tensor_and_data_parallel_group(with_context_parallel=True))
    experts = replicas.of_group(groups.get_expert_data_parallel_group(), is_shard=True)
    has_shards = groups.get_tensor_model_parallel_world_size() > 1
    for parameter in chunk.parameters():
        if not getattr(parameter, "allreduce", True):
            yield parameter, experts
        elif getattr(parameter, "tensor_model_parallel", False):
            yield parameter, data._replace(is_shard=has_shards)
        else:
            is_whole = parameter.dim() == 1 or getattr(parameter, "sequence_parallel", False)
            yield parameter, everywhere if is_whole else data


def _job_begins(model: Any) -> None:
    for chunk in model if isinstance(model, list) else [model]:
        replicas.declare(chunk, _replicas_in)
    # Only Megatron-LM's own loop has these.
    arguments = getattr(sys.modules.get("megatron.training.global_vars"), "_GLOBAL_ARGS", None)
    job.own_count = getattr(arguments, "iteration", None)


def _name_of_loss(result: Any) -> str | None:
    keys = [key for key in result if isinstance(key, str)] if isinstance(result, Mapping) else []
    names = [name for name in _LOSS_NAMES if name in keys] or [key for key in keys if "loss" in key]
    return names[0] if names else None


def _total_and_count(values: list[Any]) -> tuple[Any, Any]:
    """Snapshots. Each micro-batch has a mean, or else a sum and a count of tokens."""
    if all(isinstance(each, (tuple, list)) and len(each) == 2 for each in values):
        totals, counts = (_total_and_count(list(column))[0] for column in zip(*values))
        return totals, counts
    if all(isinstance(each, numbers.Real) for each in values):
        return float(sum(values)), float(len(values))
    if all(can_read(each) and each.numel() in (1, 2) for each in values):
        sums = torch.stack([each.detach().reshape(-1) for each in values]).sum(0, dtype=torch.float32)
        return snapshot(sums[0]), snapshot(sums[1] if len(sums) == 2 else len(values))
    return None, None


def _state_loss(results: Any) -> None:
    """The last stage gets a dict for each micro-batch."""
    # The tensors given to backward() will not do: they are scaled, and a pipeline frees their memory.
    state.losses.state(None)
    if results and (name := _name_of_loss(results[0])):
        total, count = _total_and_count([each.get(name) for each in results])
        if total is not None and count is not None:
            state.losses.state(total, count, name)


def _schedule_runs(*args: Any, forward_only: bool = False, **kwargs: Any) -> Watch:
    if forward_only:
        # The schedule leaves gradients on, and its calls of the model would then pass for training.
        if torch.is_grad_enabled() and not job.is_paused:
            with pause("evaluation"):
                yield
        return
    if job.step == 0:
        _job_begins(kwargs["model"])
    if job.step <= 2:
        _describe_layout(kwargs["num_microbatches"], kwargs.get("micro_batch_size"))
    # A later stage's first wait comes before any forward pass.
    job.work_begins()
    _state_loss((yield))


def _forward_step(*args: Any, **kwargs: Any) -> Watch:
    """It also prepares the batch and computes the loss, which only some stages do."""
    if torch.is_grad_enabled() and not job.is_paused:
        with FORWARD:
            yield


def _scaler_of(optimizer: Any) -> Any:
    first = next(iter(getattr(optimizer, "chained_optimizers", ())), optimizer)
    return getattr(first, "grad_scaler", None)


def _update(optimizer: Any, /, *args: Any, **kwargs: Any) -> Watch:
    """On an overflow it returns False, and PyTorch's optimizer inside it never runs."""
    if state.inside_engine:
        return
    tracked, scaler = state.track(optimizer), _scaler_of(optimizer)
    state.update_begins(tracked)
    tracked.through_scaler = tracked.decides_on_device = tracked.ran = True
    scale = snapshot(scaler.scale) if scaler else None
    with OPTIMIZER:
        is_applied, norm, *_ = yield from inside_engine()
    # Without clipping, some of its optimizers leave the norm at 0.
    if not (isinstance(norm, float) and norm == 0):
        norms.state.clipped(norm, optimizer.config.clip_grad)
    if scaler is None:
        state.scaler_is_off = True
    elif job.step <= 2:
        interval = getattr(scaler, "growth_interval", None)
        job.configure(
            loss_scale="dynamic" if interval else optimizer.config.loss_scale, growth_interval=interval
        )
    next_scale = snapshot(scaler.scale) if scaler else None
    state.publish({tracked: tracked.as_part([float(not is_applied)])}, (scale, next_scale))
    # PyTorch's optimizers inside it have run too, so the step need not wait for them.
    state.update_ends(list(state.optimizers.values()) if job.step == 0 else [tracked])


def _gradients_reduced(group: Any, /, *args: Any, **kwargs: Any) -> None:
    if job.step <= 1:
        job.configure(overlap_comm=int(group.ddp_config.overlap_grad_reduce))


def _saves_end(queue: Any, blocking: bool = False, *args: Any, **kwargs: Any) -> Watch | None:
    """The loop polls asynchronous saves in every step. Only a blocking call is a checkpoint's pause."""
    return pauses.checkpoint() if blocking else None


def targets() -> Iterator[Target]:
    core = "megatron.core"
    schedules = "no_pipelining", "pipelining_with_interleaving", "pipelining_without_interleaving"
    runs = (f"forward_backward_{schedule}" for schedule in schedules)
    yield from targets_in(f"{core}.pipeline_parallel.schedules", Probe(_schedule_runs), *runs)
    yield Target(f"{core}.pipeline_parallel.schedules", "forward_step", Probe(_forward_step))
    steps = "MixedPrecisionOptimizer.step", "FP32Optimizer.step", "ChainedOptimizer.step"
    yield from targets_in(f"{core}.optimizer.optimizer", Probe(_update, intent=OTHER), *steps)

    buffers, buckets = f"{core}.distributed.param_and_grad_buffer", "_ParamAndGradBucketGroup"
    yield Target(buffers, f"{buckets}.start_grad_sync", Probe(_gradients_reduced, intent=GRADIENTS))
    yield Target(buffers, f"{buckets}.start_param_sync", Probe(intent=PARAMETERS))
    sends = Probe(intent=Intent("pipeline", ops=("send", "recv")))
    yield Target(f"{core}.pipeline_parallel.p2p_communication", "P2PCommunicator._communicate", sends)
    yield Target(f"{core}.tensor_parallel.mappings", "_AllToAll.forward", Probe(intent=Intent("experts")))

    yield Target(f"{core}.dist_checkpointing.serialization", "save", pauses.CHECKPOINT)
    queues = f"{core}.dist_checkpointing.strategies.async_utils"
    yield Target(queues, "AsyncCallsQueue.schedule_async_request", pauses.CHECKPOINT)
    yield Target(queues, "AsyncCallsQueue.maybe_finalize_async_calls", Probe(_saves_end))
    # Megatron-LM's own loop.
    yield Target("megatron.training.checkpointing", "save_checkpoint", pauses.CHECKPOINT)
    yield Target("megatron.training.training", "evaluate", pauses.EVALUATION)
