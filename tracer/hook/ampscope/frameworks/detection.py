"""Which framework drives the loop. Advice is written in its terms, so any doubt gives "unknown"."""

from __future__ import annotations

import sys
import traceback

from ..core.job import job

# These wrap the model from settings of their own, even where a known framework runs the loop.
_OTHERS = (
    *("megatron.bridge", "nemo", "nemo_automodel", "composer", "colossalai", "fairseq", "fairseq2"),
    *("fairscale", "horovod", "ignite", "mmengine", "detectron2", "torchtune", "torchtnt", "nanotron"),
    *(
        "olmo",
        "olmo_core",
        "verl",
        "openrlhf",
        "fastai",
        "speechbrain",
        "espnet2",
        "keras",
        "ray.train.torch",
    ),
)
_BY_CALLER = {
    "megatron.training": "megatron",
    "megatron.core": "megatron_core",
    "torchtitan": "torchtitan",
    "transformers.trainer": "transformers",
    "lightning.pytorch": "lightning",
    "pytorch_lightning": "lightning",
    # Fabric has none of the Trainer's arguments.
    "lightning.fabric": "unknown",
    "lightning_fabric": "unknown",
}


def _is_in(module: str, package: str) -> bool:
    return module == package or module.startswith(f"{package}.")


def in_charge() -> str:
    """To be asked from inside the call that starts a backward pass, or failing that a forward pass."""
    if any(package in sys.modules for package in _OTHERS):
        return "unknown"
    # Innermost first.
    callers = [frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe())]
    # A module that runs as `python -m` is called __main__, and its spec has its real name.
    names = [
        str(getattr(caller.get("__spec__"), "name", None) or caller.get("__name__")) for caller in callers
    ]
    for name in reversed(names):
        for package, framework in _BY_CALLER.items():
            if _is_in(name, package):
                return framework
    # A loop of the job's own may use their parts, which have settings of their own.
    if "megatron" in sys.modules or "torchtitan" in sys.modules:
        return "unknown"
    accelerator = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    if getattr(accelerator, "_shared_state", None):
        return "accelerate"
    if str(job.settings.get("sharding")).startswith("zero"):
        return "deepspeed"
    for name, caller in zip(names, callers):
        if not any(_is_in(name, package) for package in ("torch", "ampscope", "contextlib")):
            path = str(caller.get("__file__"))
            return "unknown" if "site-packages" in path or "dist-packages" in path else "none"
    return "unknown"
