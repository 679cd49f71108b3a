"""The process groups that the job uses, and the names that its device meshes give them."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist

from ..core import compat, forks, nvtx
from ..core.containment import ignoring, pass_on_signal
from ..core.job import job
from ..core.probes import Watch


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
    except (AttributeError, RuntimeError) as error:
        pass_on_signal(error)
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
        with ignoring(KeyError, RuntimeError, ValueError):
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

    def splits_sequences(self, name: str) -> None:
        """FSDP often shards over the same group, but marks its own collectives and needs no name for it."""
        if self._dimensions.get(name) != {"cp"}:
            self._dimensions[name] = set()
            self.name_dimension(name, "cp")

    def _mark(self, name: str) -> None:
        description, members = self._used[name]
        # A group is named after a mesh dimension only if it serves exactly one.
        if len(dimensions := self._dimensions.get(name, ())) == 1:
            description = f"mesh_{next(iter(dimensions))}"
        job.introduce(name, nvtx.text("group", name=name, description=description, members=members))


state = State()
forks.reset_in_children(state)


def _learn(mesh: Any) -> None:
    for name, dimension in zip(compat.group_names_of(mesh), mesh.mesh_dim_names or ()):
        state.name_dimension(name, dimension)


def mesh_made(mesh: Any, /, *args: Any, **kwargs: Any) -> Watch:
    yield
    _learn(mesh)


def mesh_derived(*args: Any, **kwargs: Any) -> Watch:
    _learn((yield))


def ring_attention(group: Any, *args: Any, **kwargs: Any) -> None:
    if name := name_of(group):
        state.splits_sequences(name)
