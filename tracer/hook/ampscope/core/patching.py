"""Puts a probe on a function, so that the job cannot tell the result from the function itself.

- A method of a C++ class gets a built-in stand-in. pybind11 would take a Python one for an override.
- A module's call is probed in place: the function stays the same object, and gains no frame. Models nest it
  deeply, and Dynamo, torch.fx and the profiler's Python tracer all look into it. Python 3.11 passes over
  such a probe unless the caller unpacks its arguments, as every caller of Module._call_impl does.
- Anything else gets a shell: a real function, as Dynamo and pickle need, that goes by the original's name
  in every place where the original was.
"""

from __future__ import annotations

import functools
import inspect
import linecache
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import compat, containment, native
from .imports import is_gone, when_imported
from .probes import Function, Probe, Target

# By their built-in stand-in.
_originals: dict[Function, Function] = {}
_patched_once: set[tuple[type, str]] = set()


class _Address(int):
    """Of a native probe. cloudpickle may save a shell by value, and that copy gets None for its probe."""

    def __reduce__(self) -> tuple[Any, ...]:
        return types.SimpleNamespace, (), {"probe": None}


def never_compile(code: types.CodeType) -> None:
    when_imported("torch._dynamo", lambda dynamo: compat.skip_frames_of(dynamo, code))


@functools.cache
def _native_probe(name: str, probe: Probe) -> Function:
    return native.for_shell(_Address(native.make_probe(name, probe)))


@functools.cache
def _shell_code(code: types.CodeType, file: str, line: int, name: str) -> types.CodeType:
    """Dynamo decides by the start of a file's name whether to trace it, so a shell claims its original's.

    Warnings and logging pass over a frame whose file's name has both words of importlib._bootstrap, and so
    they still name the job's line.
    """
    claimed = f"{file} (probed by ampscope, hidden like importlib._bootstrap)"
    code = code.replace(co_filename=claimed, co_firstlineno=line, co_name=name)
    # A traceback then shows the original's first line, which is read only if it is needed.
    linecache.cache[claimed] = (lambda: "".join(linecache.getlines(file)),)
    when_imported("torch._dynamo", lambda dynamo: compat.skip_file_like(dynamo, claimed, file))
    never_compile(code)
    return code


def _plain_shell(call: Function, probe: Function | None, traced: Callable[[], bool]) -> Any:
    # It stands on one line, which becomes the original's first. It uses no global, which a copy would lack.
    return lambda *args, **kwargs: call(*args, **kwargs) if traced() or not probe else probe(call, args, kwargs)  # fmt: skip  # noqa: E501


def shell_of(original: Function, probe: Probe, name: str) -> Function:
    shell = _plain_shell(original, _native_probe(name, probe), containment.is_traced)
    known = original.__code__ if isinstance(original, types.FunctionType) else shell.__code__
    shell.__code__ = _shell_code(shell.__code__, known.co_filename, known.co_firstlineno, known.co_name)
    functools.update_wrapper(shell, original)
    if isinstance(original, types.FunctionType) and not hasattr(original, "__wrapped__"):
        # inspect.getfullargspec() follows no wrapper.
        shell.__signature__ = inspect.signature(original)
    compat.pass_for(shell, original)
    return shell  # type: ignore[no-any-return]


def built_in_for(original: Function, probe: Probe, name: str) -> Any:
    """For what is patched once, since it is never freed."""
    short_name, documentation = name.rpartition(".")[2], original.__doc__ or ""
    stand_in = native.as_built_in(native.make_probe(name, probe), original, short_name, documentation)
    _originals[stand_in.__func__] = original
    return stand_in


def unprobed(function: Function) -> Function:
    return _originals.get(getattr(function, "__func__", function)) or inspect.unwrap(function)


def patch_method(owner: type, method: str, probe: Probe, name: str) -> None:
    held = inspect.getattr_static(owner, method)
    if type(held).__name__ == "instancemethod":
        setattr(owner, method, built_in_for(held.__func__, probe, name))
    elif isinstance(held, (staticmethod, classmethod)):
        setattr(owner, method, type(held)(shell_of(held.__func__, probe, name)))
    elif isinstance(held, types.FunctionType):
        setattr(owner, method, shell_of(held, probe, name))
    else:
        raise TypeError(f"it is a {type(held).__name__}, and no method")


def patch_method_once(owner: type, method: str, probe: Probe, name: str) -> None:
    """For a class that is known only by its objects, of which a job may make many."""
    if (owner, method) not in _patched_once:
        _patched_once.add((owner, method))
        patch_method(owner, method, probe, name)


def all_subclasses(base: type) -> set[type]:
    return {base}.union(*map(all_subclasses, type.__subclasses__(base)))


def _namespaces() -> Iterator[dict[str, Any]]:
    """Of all modules. A lazy one must not be woken by an attribute's lookup."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), types.ModuleType):
            yield object.__getattribute__(module, "__dict__")


def _replace_everywhere(shells: dict[int, Function]) -> None:
    """`shells` are by the id of their original. pickle refuses a function that its name does not lead to."""
    for namespace in _namespaces():
        if not shells.keys().isdisjoint(map(id, list(namespace.values()))):
            for name, value in list(namespace.items()):
                # By sys.__excepthook__, a job finds the original.
                if id(value) in shells and not name.endswith("__"):
                    namespace[name] = shells[id(value)]


def _patch(targets: list[Target], on_missing: Callable[[Target], None], module: Any) -> dict[int, Function]:
    """Patches the methods, and returns the shells that are to replace the functions."""
    shells = {}
    for target in targets:
        kind, _, name = target.path.rpartition(".")
        owner: Any = getattr(module, kind, None) if kind else module
        if not callable(original := getattr(owner, name, None)):
            on_missing(target)
            continue
        with containment.contained(str(target)):
            if target.in_place:
                native.in_place(native.make_probe(str(target), target.probe), original)
            elif not kind:
                shells[id(original)] = shell = shell_of(original, target.probe, str(target))
                compat.script_as(shell, original)
                if "." in shell.__qualname__ and inspect.isbuiltin(original):
                    # pybind11 gives its functions a name that leads nowhere.
                    shell.__module__, shell.__qualname__ = target.module, name
            else:
                others = all_subclasses(owner) - {owner} if target.subclasses else ()
                for each in (owner, *(other for other in others if name in vars(other))):
                    patch_method(each, name, target.probe, str(target))
    return shells


def _check_modules(targets: list[Target], on_missing: Callable[[Target], None], _package: Any) -> None:
    gone = set(filter(is_gone, {target.module for target in targets}))
    for target in targets:
        if target.module in gone:
            on_missing(target)


def install(targets: Iterable[Target], on_missing: Callable[[Target], None]) -> None:
    """Each target is patched when its module has been imported."""
    by_module: dict[str, list[Target]] = {}
    by_package: dict[str, list[Target]] = {}
    for target in targets:
        by_module.setdefault(target.module, []).append(target)
        by_package.setdefault(target.module.partition(".")[0], []).append(target)
    # A search of all modules takes long, so those that are already imported share one.
    shells: dict[int, Function] = {}
    is_installing = True

    def patch(own: list[Target], module: Any) -> None:
        if is_installing:
            shells.update(_patch(own, on_missing, module))
        elif later := _patch(own, on_missing, module):
            _replace_everywhere(later)

    for module, own in by_module.items():
        when_imported(module, functools.partial(patch, own))
    is_installing = False
    with containment.contained("functions"):
        _replace_everywhere(shells)
    for package, own in by_package.items():
        when_imported(package, functools.partial(_check_modules, own, on_missing))
