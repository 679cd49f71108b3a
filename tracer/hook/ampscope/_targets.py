"""Every function of PyTorch's that the hook patches, with its probe. The adapters add their own.

Four kinds of function come into being only as the job runs, and get their probe from the watcher of a row
here: an optimizer's step(), a subclass's methods of GradScaler, a compiled function and DDP's comm hook.
The functional collectives are operators and not functions, and are listed in comm/functional.py. Autograd's
engine is an object of a C class, and loop/backward.py replaces it.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

import torch

from .comm import collectives, ddp, dtensor, fsdp, groups, nccl_log, pipelining
from .core import compat
from .core.job import spool
from .core.probes import ACTIVATIONS, OTHER, UNKNOWN, Collective, Probe, Target, targets_in
from .endings import exits, standstills
from .frameworks import deepspeed, megatron, ray, torchtitan, transformers
from .graphs import compiled, recompiles, regions, replays
from .loop import backward, data, forward, operators, own_profiler, pauses, scalers, updates
from .memory import tracing
from .numerics import bad_batches, norms


def _group_joined(backend: object = None, *args: object, **kwargs: object) -> None:
    standstills.joins_group()
    nccl_log.request(backend)


def _loop() -> Iterator[Target]:
    calls = Probe(forward.module_called, outermost=True)
    yield Target("torch.nn.modules.module", "Module._call_impl", calls, in_place=True)
    yield Target("torch", "compile", Probe(forward.compiling))
    yield Target("torch.autograd", "backward", Probe(backward.backward_called))
    loads = "DataLoader.__iter__", "_BaseDataLoaderIter.__next__"
    yield from targets_in("torch.utils.data.dataloader", Probe(data.load), *loads)

    optimizers = "torch.optim.optimizer"
    yield Target(optimizers, "Optimizer.__init__", Probe(updates.optimizer_made))
    yield Target(optimizers, "Optimizer.profile_hook_step", Probe(updates.step_wrapped))
    yield Target(optimizers, "Optimizer.zero_grad", Probe(updates.zero_grad))
    yield Target(
        "torch.optim.lr_scheduler", "LRScheduler.step", Probe(updates.scheduler_step), subclasses=True
    )
    yield Target(compat.GRAD_SCALER, "GradScaler.__init__", Probe(scalers.scaler_made))
    yield Target(compat.GRAD_SCALER, "GradScaler.step", Probe(scalers.step))
    for name, probe in scalers.METHODS.items():
        yield Target(compat.GRAD_SCALER, f"GradScaler.{name}", probe)

    yield Target("torch.autograd.profiler", "_prepare_profiler", Probe(own_profiler.prepared))
    yield Target("torch.autograd.profiler", "_enable_profiler", Probe(own_profiler.enabled))
    yield Target("torch.autograd.profiler", "_disable_profiler", Probe(own_profiler.disabled))
    yield Target("torch.autograd.profiler_legacy", "profile._start_trace", Probe(operators.give_way))
    yield Target("torch.cuda.memory", "_record_memory_history", Probe(tracing.give_way))


def _pauses() -> Iterator[Target]:
    """A framework's own call also holds what it does around the files or the batches."""
    saves, evaluates = pauses.CHECKPOINT, pauses.EVALUATION
    yield Target("torch.serialization", "save", pauses.SAVE)
    yield from targets_in("safetensors.torch", saves, "save_file", "save_model")
    for lightning in ("lightning.pytorch", "pytorch_lightning"):
        yield Target(f"{lightning}.trainer.trainer", "Trainer.save_checkpoint", saves)
        yield Target(f"{lightning}.loops.evaluation_loop", "_EvaluationLoop.run", evaluates)
    # Callbacks of our own would not outlive torch.compiler.reset().
    compiler, handler = "torch._dynamo.callback", "CompilationCallbackHandler"
    yield Target(compiler, f"{handler}.run_start_callbacks", pauses.COMPILATION_BEGINS)
    yield Target(compiler, f"{handler}.run_end_callbacks", pauses.COMPILATION_ENDS)


def _graphs() -> Iterator[Target]:
    frames = Probe(recompiles.frame_compiled, on_error=recompiles.frame_refused)
    yield Target("torch._dynamo.convert_frame", "_compile", frames)
    yield Target("torch._functorch.aot_autograd", "aot_module_simplified", Probe(compiled.compiling))
    yield Target("torch._logging._internal", "trace_structured", Probe(compiled.logged))
    yield Target(compat.INDUCTOR_GRAPHS, "CompiledFxGraph.__call__", Probe(regions.inductor_runs))
    yield Target("torch.cuda.graphs", "CUDAGraph.capture_begin", Probe(replays.capture_begins))
    yield Target("torch.cuda.graphs", "CUDAGraph.capture_end", Probe(replays.capture_ends))
    yield Target("torch.cuda.graphs", "CUDAGraph.replay", Probe(replays.replayed))
    packed = Probe(operators.packed_attention)
    yield Target("torch.nn.attention.varlen", "varlen_attn", packed)
    yield Target("flash_attn.flash_attn_interface", "flash_attn_varlen_func", packed)


def _numerics() -> Iterator[Target]:
    clipping = "torch.nn.utils.clip_grad"
    if compat.CLIPS_IN_TWO_CALLS:
        yield Target(clipping, "_get_total_norm", Probe(intent=OTHER))
        yield Target(clipping, "_clip_grads_with_norm_", Probe(norms.clip_with_norm, intent=OTHER))
    else:
        yield Target(clipping, "clip_grad_norm_", Probe(norms.clip, intent=OTHER))
    if bad_batches.folder:
        losses = "cross_entropy", "nll_loss", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div"
        binary = "binary_cross_entropy", "binary_cross_entropy_with_logits"
        yield from targets_in("torch.nn.functional", Probe(bad_batches.loss_function), *losses, *binary)


def _endings() -> Iterator[Target]:
    # A hook that the job has set stays its own, and the exception is then found at exit.
    if getattr(sys.excepthook, "__module__", None) in ("sys", "sitecustomize", None):
        yield Target("sys", "excepthook", Probe(exits.excepthook))
    yield Target("sys", "exit", Probe(exits.exit))
    yield Target("os", "_exit", Probe(exits.exit_at_once))
    yield Target("multiprocessing.process", "BaseProcess.run", Probe(on_error=exits.report_exception))
    if spool:
        yield Target("subprocess", "Popen._handle_exitstatus", Probe(exits.child_ended))
        for starter in ("popen_fork", "popen_forkserver"):
            yield Target(f"multiprocessing.{starter}", "Popen.poll", Probe(exits.child_ended))


_GROUP_METHODS = {
    Collective("allreduce"): ("allreduce", "allreduce_coalesced"),
    Collective("allgather"): (
        *("allgather", "_allgather_base", "allgather_coalesced", "allgather_into_tensor_coalesced"),
        *("all_gather_single", "all_gather_single_coalesced"),
    ),
    Collective("reducescatter", array_at=2): (
        *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_tensor_coalesced"),
        *("reduce_scatter_single", "reduce_scatter_single_coalesced"),
    ),
    Collective("alltoall", array_at=2): ("alltoall", "alltoall_base", "all_to_all_single"),
    Collective("broadcast"): ("broadcast",),
    Collective("reduce"): ("reduce",),
    Collective("gather", array_at=2, per_rank=True): ("gather", "gather_single", "gather_into_tensor"),
    Collective("scatter", per_rank=True): ("scatter",),
    Collective("send", peer_at=2): ("send",),
    Collective("recv", peer_at=2): ("recv", "recv_anysource"),
}


def _collectives() -> Iterator[Target]:
    c10d = "torch.distributed"
    for collective, names in _GROUP_METHODS.items():
        yield from targets_in(c10d, Probe(collective=collective), *(f"ProcessGroup.{name}" for name in names))
    yield Target(c10d, "ProcessGroup.barrier", Probe(collectives.barrier, collective=Collective("barrier")))
    yield Target(c10d, "ProcessGroup._start_coalescing", Probe(collectives.coalescing_begins))
    yield Target(c10d, "ProcessGroup._end_coalescing", Probe(collectives.coalescing_ends))
    yield Target(c10d, "Work.wait", Probe(waits=True))
    yield Target("torch._C", "Future.wait", Probe(collectives.wait_for_future))
    yield Target(c10d, "destroy_process_group", Probe(collectives.group_destroyed))
    if spool:
        yield Target(c10d, "init_process_group", Probe(_group_joined))

    meshes = "torch.distributed.device_mesh"
    yield Target(meshes, "DeviceMesh.__init__", Probe(groups.mesh_made))
    derived = "DeviceMesh.from_group", "DeviceMesh._flatten", "DeviceMesh._unflatten"
    yield from targets_in(meshes, Probe(groups.mesh_derived), *derived)

    yield Target(c10d, "_broadcast_coalesced", Probe(ddp.buffers_broadcast))
    yield Target(c10d, "_register_comm_hook", Probe(ddp.comm_hook_registered))
    parallel = "torch.nn.parallel.distributed"
    yield Target(parallel, "DistributedDataParallel.__init__", Probe(ddp.ddp_made))
    yield Target(parallel, "DistributedDataParallel._ddp_init_helper", Probe(ddp.reducer_made))
    yield Target("torch.distributed.algorithms.join", "Join.__exit__", Probe(ddp.join_ends))


def _sharding() -> Iterator[Target]:
    gathers = Probe(intent_of=fsdp.gather)
    units = f"{compat.FSDP2}._fsdp_param_group"
    yield Target(units, "FSDPParamGroup.unshard", gathers)
    yield Target(units, "FSDPParamGroup.post_backward", Probe(intent_of=fsdp.reduction))
    yield Target(f"{compat.FSDP2}._fsdp_state", "FSDPState._lazy_init", Probe(fsdp.fsdp2_starts))

    fsdp1, other = "torch.distributed.fsdp", Probe(intent=OTHER)
    runtime = f"{fsdp1}._runtime_utils"
    yield Target(runtime, "_share_state_and_init_handle_attrs", Probe(fsdp.fsdp1_starts))
    yield from targets_in(
        runtime, Probe(intent_of=fsdp.reduction_of_handle), "_reduce_grad", "_reduce_grad_no_shard"
    )
    yield Target(f"{fsdp1}._flat_param", "FlatParamHandle.unshard", gathers)
    yield Target(f"{fsdp1}._exec_order_utils", "_ExecOrderData._check_order", other)
    yield Target(f"{fsdp1}.sharded_grad_scaler", "ShardedGradScaler.unscale_", other)
    clips = Probe(norms.clip, intent=OTHER)
    yield Target(f"{fsdp1}.fully_sharded_data_parallel", "FullyShardedDataParallel.clip_grad_norm_", clips)

    tensors = "torch.distributed.tensor._redistribute"
    yield Target(tensors, "redistribute_local_tensor", Probe(intent_of=dtensor.redistribution))
    yield Target(tensors, "Redistribute.forward", Probe(intent_of=dtensor.forward))
    yield Target(tensors, "Redistribute.backward", Probe(intent_of=dtensor.backward))

    rings = Probe(groups.ring_attention, intent=ACTIVATIONS)
    attention = "torch.distributed.tensor.experimental._context_parallel._attention"
    yield from targets_in(attention, rings, "_templated_ring_attention", "_templated_ring_attention_backward")

    checkpoints, saves = "torch.distributed.checkpoint", pauses.CHECKPOINT
    yield from targets_in(f"{checkpoints}.state_dict_saver", saves, "save", "async_save", "save_state_dict")
    yield from targets_in(f"{checkpoints}.state_dict", saves, "get_state_dict", "get_optimizer_state_dict")
    yield Target(f"{checkpoints}.state_dict", "_init_optim_state", Probe(updates.inside_engine))


def _pipelines() -> Iterator[Target]:
    """Sends inside a stage are the model's own, such as those of ring attention."""
    schedules, stages = "torch.distributed.pipelining.schedules", "torch.distributed.pipelining.stage"
    runs = Probe(pipelining.schedule_runs, intent=pipelining.BETWEEN_STAGES)
    yield from targets_in(schedules, runs, "PipelineScheduleSingle.step", "PipelineScheduleMulti.step")
    computes = Probe(phase="forward", intent=UNKNOWN)
    yield Target(schedules, "_PipelineSchedule._compute_loss", computes)
    stage = "_PipelineStageBase"
    yield Target(stages, f"{stage}.forward_one_chunk", computes)
    yield Target(stages, f"{stage}.backward_one_chunk", Probe(pipelining.chunk_backward, intent=UNKNOWN))
    rest = Probe(pipelining.rest_of_backward, intent=UNKNOWN)
    yield from targets_in(stages, rest, f"{stage}.backward_weight_one_chunk", f"{stage}.perform_reduce_grad")


def all_targets() -> list[Target]:
    parts = [_loop, _pauses, _graphs, _numerics, _endings, transformers.targets, ray.targets]
    if torch.distributed.is_available():
        parts += [
            _collectives,
            _sharding,
            _pipelines,
            deepspeed.targets,
            megatron.targets,
            torchtitan.targets,
        ]
    return [target for part in parts for target in part()]
