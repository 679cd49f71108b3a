"""All that differs between the releases of PyTorch. Import it only once torch has been imported."""

from __future__ import annotations

import re
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .probes import Function, Target

RELEASE = tuple(map(int, re.findall(r"\d+", str(torch.__version__))[:2]))

# Names that older releases lack, each with the first release that is known to have it. They are patched
# wherever they exist.
_KNOWN_FROM = {
    **dict.fromkeys(("_get_total_norm", "_clip_grads_with_norm_"), (2, 6)),
    **dict.fromkeys(("from_group", "_flatten", "backward_weight_one_chunk", "async_save"), (2, 5)),
    **dict.fromkeys(("_unflatten", "perform_reduce_grad"), (2, 11)),
    "varlen_attn": (2, 10),
    **dict.fromkeys(("_templated_ring_attention", "_templated_ring_attention_backward"), (2, 11)),
    **dict.fromkeys(("all_gather_single", "all_gather_single_coalesced", "all_to_all_single"), (2, 16)),
    **dict.fromkeys(("reduce_scatter_single", "reduce_scatter_single_coalesced"), (2, 16)),
    **dict.fromkeys(("gather_single", "gather_into_tensor"), (2, 16)),
}
# The oldest release on which the table is checked. Before it, much that is missing was never there.
_OLDEST_CHECKED = (2, 5)

FSDP2 = "torch.distributed." + ("fsdp._fully_shard" if RELEASE >= (2, 6) else "_composable.fsdp")
INDUCTOR_GRAPHS = "torch._inductor." + ("output_code" if RELEASE >= (2, 6) else "codecache")
GRAD_SCALER = "torch.amp.grad_scaler" if hasattr(torch.amp, "GradScaler") else "torch.cuda.amp.grad_scaler"
# A job may then compute the norm and clip by it in two calls, of which clip_grad_norm_() is made.
CLIPS_IN_TWO_CALLS = hasattr(torch.nn.utils, "clip_grads_with_norm_")
_is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", bool)


def should_have(target: Target) -> bool:
    # Megatron-Core's package on PyPI lacks Megatron-LM's loop, and older releases of Ray lack this trainer.
    if target.module.startswith(("megatron.training", "ray.train.v2")):
        return target.module in sys.modules
    if target.module.partition(".")[0] != "torch":
        return True
    return _KNOWN_FROM.get(target.path.rpartition(".")[2], _OLDEST_CHECKED) <= RELEASE


def nccl_logs_quietly() -> bool:
    """Before 2.22, NCCL prints its version even when its log goes to a file."""
    has_nccl = torch.version.cuda and torch.distributed.is_nccl_available()
    return bool(has_nccl and tuple(torch.cuda.nccl.version()[:2]) >= (2, 22))


def tracing_test() -> Callable[[], bool]:
    """A function that Dynamo replaces by True."""
    test = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None) or torch._utils.is_compiling
    return test  # type: ignore[no-any-return]


def compiler_switch() -> Callable[[object], object]:
    return torch._C._dynamo.eval_frame.set_eval_frame  # type: ignore[no-any-return]


def skip_frames_of(dynamo: Any, code: types.CodeType) -> None:
    dynamo.eval_frame.skip_code(code)


def skip_file_like(dynamo: Any, file: str, original: str) -> None:
    """One of Dynamo's rules goes by a file's whole name."""
    files: set[str] = getattr(dynamo.trace_rules, "FORCE_SKIP_FILES", set())
    if original in files:
        files.add(file)


def traces_model() -> bool:
    """torch.export, make_fx and torch.jit.trace run a model's Python to record a graph.

    Whatever the hook asked of a tensor there, even its shape, would become part of that graph.
    """
    if _is_compiling() or torch._C._is_tracing():
        return True
    keys = torch._C._TorchDispatchModeKey
    return any(map(torch._C._get_dispatch_mode, (keys.PROXY, keys.FAKE)))


def compiles_autograd() -> bool:
    """Compiled autograd traces every hook that it meets, and captures the pass anew when they change."""
    state = sys.modules.get("torch._dynamo.compiled_autograd")
    is_on = any(getattr(state, f"compiled_autograd_enabled{how}", False) for how in ("", "_force_eager"))
    return is_on or bool(getattr(sys.modules.get("torch._dynamo.config"), "compiled_autograd", False))


def pass_for(shell: Any, original: Function) -> None:
    """Makes Dynamo treat the shell of a compiled function as that function, when it is compiled again."""
    if getattr(original, "_torchdynamo_wrapper_id", None) == id(original):
        shell._torchdynamo_wrapper_id = id(shell)


def script_as(shell: Any, original: Function) -> None:
    """Makes TorchScript compile the original's source, or use its operator, where it meets the shell."""
    if isinstance(original, types.FunctionType) and not hasattr(original, "__prepare_scriptable__"):
        shell.__prepare_scriptable__ = lambda: original
    table = sys.modules.get("torch.jit._builtins")
    if table and (operator := table._find_builtin(original)):
        table._register_builtin(shell, operator)


def autocast_dtype(weight: Any) -> Any:
    """None where autocast is off for the weight's device."""
    if hasattr(torch, "get_autocast_dtype"):
        kind = weight.device.type
        is_on = kind in ("cuda", "cpu") and torch.is_autocast_enabled(kind)
        return torch.get_autocast_dtype(kind) if is_on else None
    if weight.is_cuda and torch.is_autocast_enabled():
        return torch.get_autocast_gpu_dtype()
    return torch.get_autocast_cpu_dtype() if weight.is_cpu and torch.is_autocast_cpu_enabled() else None


def memory_fraction(device: int) -> float:
    """The share of the GPU that the job lets the allocator use. Releases before 2.6 do not tell."""
    return float(getattr(torch._C, "_cuda_getMemoryFraction", lambda _: 1)(device))


def first_bucket_settings(ddp: Any) -> dict[str, object]:
    """Older releases always begin with a small bucket, and later ones only with the default bucket size."""
    is_default = getattr(ddp, "bucket_bytes_cap_default", None)
    return {
        "first_bucket_size": None if is_default is False else torch.distributed._DEFAULT_FIRST_BUCKET_BYTES,
        "first_bucket_fixed": 1 if is_default is None else None,
    }


def group_names_of(mesh: Any) -> Iterable[str]:
    older = [info[2] for info in getattr(mesh, "_dim_group_infos", ())]
    return getattr(mesh, "_dim_group_names", older)


def parameter_groups_of(fsdp_state: Any) -> Iterable[Any]:
    if hasattr(fsdp_state, "_fsdp_param_groups"):
        return filter(None, fsdp_state._fsdp_param_groups)
    return filter(None, [fsdp_state._fsdp_param_group])


def process_group_of(argument: Any) -> Any:
    """A functional collective is given a group's name or, in later releases, the group."""
    if isinstance(argument, str):
        return torch._C._distributed_c10d._resolve_process_group(argument)
    kind = torch.distributed.ProcessGroup
    return argument if isinstance(argument, kind) else kind.unbox(argument)
