"""The models that the job has called, and the names of their parts."""

from __future__ import annotations

import functools
import itertools
import weakref
from typing import Any, NamedTuple

import torch

from ..core import containment

# Attributes that DDP, FSDP, activation checkpointing and torch.compile put into a path.
_WRAPPERS = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


class Facts(NamedTuple):
    module: weakref.ref[Any]
    name: str
    has_weights: bool
    trainable: bool
    is_whole: bool  # It is a model, or a wrapper of one, and no part.


# By id, because a module may define its own equality.
_known: dict[int, Facts] = {}
_parents: dict[int, tuple[weakref.ref[Any], weakref.ref[Any]]] = {}
_models: list[tuple[weakref.ref[Any], str]] = []


def reference_in(table: dict[int, Any], subject: Any) -> weakref.ref[Any]:
    """A weak reference that takes the subject's id out of the table when it dies.

    Its callback is no Python, in which the error of one of the job's signal handlers would be lost.
    """
    return weakref.ref(subject, functools.partial(table.pop, id(subject)))


def remember_parent(parent: Any, _name: str, child: Any) -> None:
    """Lightning calls a model's parts and never the model, so only this gives them their full names."""
    if not containment.is_traced() and child is not None:
        _parents[id(child)] = reference_in(_parents, child), weakref.ref(parent)


def _outermost(module: Any) -> Any:
    seen = {id(module)}
    while (entry := _parents.get(id(module))) and (parent := entry[1]()) is not None:
        if id(parent) in seen or not any(child is module for child in parent.children()):
            break
        module = parent
        seen.add(id(module))
    return module


def _wraps_its_module(model: Any) -> bool:
    if type(model).__module__.startswith("megatron."):
        return list(model._modules) == ["module"]
    return isinstance(model, (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel))


def unwrapped(model: Any) -> Any:
    while True:
        if _wraps_its_module(model):
            model = model.module
        elif inner := [name for name in _WRAPPERS if name in model._modules]:  # TorchScript's has no iter().
            model = model._modules[inner.pop()]
        else:
            return model


def without_wrappers(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def has_trainable_weights(module: Any) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _learn(module: Any, name: str, is_whole: bool) -> None:
    key = id(module)
    if key not in _known:
        reference = reference_in(_known, module)
        has_weights = next(module.parameters(), None) is not None
        _known[key] = Facts(reference, name, has_weights, has_trainable_weights(module), is_whole)


def facts_of(module: Any) -> Facts:
    """Parts are named as named_modules() does; those of a second model begin with its class and number."""
    if id(module) not in _known:
        outermost = _outermost(module)
        model = unwrapped(outermost)
        _models[:] = [(other, prefix) for other, prefix in _models if other() is not None]
        prefix = next((prefix for other, prefix in _models if other() is model), None)
        if prefix is None:
            has_weights = next(model.parameters(), None) is not None
            prefix = f"{type(model).__name__}#{len(_models) + 1}." if _models and has_weights else ""
            if has_weights:
                _models.append((weakref.ref(model), prefix))
        title = prefix[:-1] or type(model).__name__
        for path, part in model.named_modules():
            _learn(part, prefix + without_wrappers(path) if path else title, not path)
        for wrapper in outermost.modules():
            _learn(wrapper, title, True)
    return _known[id(module)]


def models() -> list[Any]:
    return [model for model, _ in with_prefixes()]


def with_prefixes() -> list[tuple[Any, str]]:
    """Each model, and what the names of its parts begin with."""
    return [(model, prefix) for reference, prefix in _models if (model := reference()) is not None]


def trainable_parameters() -> list[tuple[str, Any]]:
    found = {}
    for model, prefix in with_prefixes():
        for path, parameter in model.named_parameters():
            if parameter.requires_grad and parameter.is_leaf:
                found[id(parameter)] = prefix + without_wrappers(path), parameter
    return list(found.values())


def name_of_owner(weights: list[Any]) -> str:
    """The innermost module that holds all these weights: its path, or a whole model's class. May be empty."""
    wanted = set(map(id, weights))
    for model in models():
        paths = [without_wrappers(path) for path, each in model.named_parameters() if id(each) in wanted]
        if len(paths) == len(wanted):
            levels = zip(*(path.split(".")[:-1] for path in paths))
            common = [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels)]
            has_others = len(paths) < sum(1 for _ in model.parameters())
            return (".".join(common) if has_others else "") or type(model).__name__
    return ""


def dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}.get(name, name)
