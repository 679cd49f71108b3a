"""The process groups that the job uses, and the names that its device meshes give them."""

from __future__ import annotations

import contextlib
from typing import Any

import torch.distributed as dist

from . import _forks, _nvtx, _patching
from ._patching import Watch
from ._steps import job


def members_text(ranks: list[int]) -> str:
    """Evenly spaced runs, such as "1-13/4,2"."""
    runs: list[range] = []
    for rank in ranks:
        run = runs[-1] if runs else range(0)
        if len(run) == 1 and rank > run[0]:
            runs[-1] = range(run[0], rank + 1, rank - run[0])
        elif len(run) > 1 and rank == run[-1] + run.step:
            runs[-1] = range(run[0], rank + 1, run.step)
        else:
            runs.append(range(rank, rank + 1))
    return ",".join(
        str(run[0]) + (f"-{run[-1]}" if len(run) > 1 else "") + (f"/{run.step}" if run.step > 1 else "")
        for run in runs
    )


def name_of(group: Any) -> str | None:
    try:
        return str(group.group_name) or None
    except (AttributeError, RuntimeError):
        return None


class State:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._dimensions: dict[str, set[str]] = {}
        # The group's own description, and its members.
        self._used: dict[str, tuple[str | None, str | None]] = {}

    def use(self, group: Any, name: str) -> None:
        if name in self._used:
            return
        members = None
        # A group that the job made by hand is not in PyTorch's table.
        with contextlib.suppress(KeyError, RuntimeError, ValueError):
            members = members_text(dist.get_process_group_ranks(group))
        description = getattr(group, "group_desc", None)
        self._used[name] = (None if description == "undefined" else description), members
        self._mark(name)

    def name_dimension(self, name: str, dimension: str) -> None:
        """The default group has often been used by the time that a mesh adopts it, and is marked anew."""
        known = self._dimensions.setdefault(name, set())
        # A mesh of all ranks is only what other meshes are cut from.
        if dimension not in known and dimension != "world":
            known.add(dimension)
            if name in self._used:
                self._mark(name)

    def _mark(self, name: str) -> None:
        description, members = self._used[name]
        # A group that serves as several dimensions is none of them in particular.
        if len(dimensions := self._dimensions.get(name, ())) == 1:
            description = f"mesh_{next(iter(dimensions))}"
        job.introduce(name, _nvtx.text("group", name=name, description=description, members=members))


state = State()
_forks.reset_in_children(state)


def _learn(mesh: Any) -> None:
    older = [info[2] for info in getattr(mesh, "_dim_group_infos", ())]
    for name, dimension in zip(getattr(mesh, "_dim_group_names", older), mesh.mesh_dim_names or ()):
        state.name_dimension(name, dimension)


def _mesh_made(mesh: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    _learn(mesh)


def _mesh_derived(*args: Any, **kwargs: Any) -> Watch:
    _learn((yield))


def install() -> None:
    def watch_meshes(module: Any) -> None:
        _patching.watch(module.DeviceMesh, "__init__", _mesh_made)
        for name in ("from_group", "_flatten", "_unflatten"):
            if hasattr(module.DeviceMesh, name):
                _patching.watch(module.DeviceMesh, name, _mesh_derived)

    _patching.when_imported("torch.distributed.device_mesh", watch_meshes)
