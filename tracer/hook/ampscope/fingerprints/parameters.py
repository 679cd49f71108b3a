"""The job's parameters: each one's index in the lists of digests, and the mark that describes it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from ..core import forks, native, nvtx
from ..core.job import job, spool
from ..loop import models
from . import replicas
from .digests import local_part


def _in_models() -> Iterator[tuple[str, Any, Any]]:
    """Names, parameters and their modules."""
    # The hook sees no module call inside a compiled function, so such models are found by their wrappers.
    for wrapper in replicas.wrappers():
        if isinstance(wrapper, torch.nn.Module):
            models.facts_of(wrapper)
    for model, prefix in models.with_prefixes():
        for path, module in model.named_modules():
            for name, parameter in module._parameters.items():
                if parameter is not None and not torch.nn.parameter.is_lazy(parameter):
                    yield prefix + models.without_wrappers(f"{path}.{name}".lstrip(".")), parameter, module


class Parameters:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._indices: dict[str, int] = {}
        self._described: dict[int, tuple[Any, ...]] = {}
        # The ids of the modules that were called in a step whose inner calls are seen.
        self.called: set[int] = set()

    def find(self, optimized: list[Any]) -> dict[int, tuple[str, Any, Any]]:
        """By index. An optimizer may also train parameters that no model holds, such as a temperature."""
        found: dict[int, tuple[str, Any, Any]] = {}
        for name, parameter, module in _in_models():
            found.setdefault(id(parameter), (name, parameter, module))
        for place, parameter in enumerate(optimized):
            if isinstance(parameter, torch.nn.Parameter):
                found.setdefault(id(parameter), (f"(weight {place})", parameter, None))
        return {self._indices.setdefault(each[0], len(self._indices)): each for each in found.values()}

    def describe(self, found: dict[int, tuple[str, Any, Any]], optimized: list[Any]) -> None:
        in_optimizer = set(map(id, optimized))
        # from_pretrained() leaves a whole model in eval(), and many loops train it so.
        in_eval = {id(part) for model in models.models() if not model.training for part in model.modules()}
        held_by = replicas.of_each([parameter for _, parameter, _ in found.values()])
        for (index, (name, parameter, module)), (ranks, is_shard) in zip(found.items(), held_by):
            is_optimized = id(parameter) in in_optimizer
            trains = module is None or module.training or (is_optimized and id(module) in in_eval)
            facts = {
                "dtype": models.dtype_name(parameter.dtype),
                "elements": local_part(parameter).numel(),
                "replicas": ranks,
                "is_shard": is_shard,
                "trainable": parameter.requires_grad and trains,
                "in_optimizer": is_optimized,
                "ran": id(module) in self.called,
            }
            # nsys keeps only what falls inside its capture range.
            if self._described.get(index) != tuple(facts.values()) or not spool:
                self._described[index] = tuple(facts.values())
                native.mark(nvtx.text("parameter", step=job.step, index=index, name=name, **facts))


known = Parameters()
forks.reset_in_children(known)
