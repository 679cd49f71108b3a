"""For --fingerprint: a sketch of each tensor that enters or leaves a module, and of each parameter.

The backward pass is read with hooks on autograd's nodes, which add no node and so change no sum. Everything
stays on its device until the step ends.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ..core import compat, forks, nvtx
from ..core.containment import contained, shielded
from ..core.job import job
from ..core.own_time import own_time
from ..loop import models, module_times
from ..numerics.locating import tensors_among
from . import digests, sketches
from .sites import LOSS, Call, Site, site_of_parameter, sites_in_graph

_MOST_TENSORS = 200_000
_BETWEEN = "(between modules)"


class _Stack(threading.local):
    def __init__(self) -> None:
        self.calls: list[Call] = []


def _mark_all(step: int, readings: list[tuple[int, Site, dict[str, object], int]], values: list[Any]) -> None:
    start = 0
    for position, site, facts, length in readings:
        fields = sketches.fields_of(values[start : start + length])
        nvtx.mark("tensor", step=step, position=position, **site._asdict(), **facts, **fields)
        start += length


class Fingerprinter:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._stack = _Stack()
        self._turns: module_times.Turns[Call] = module_times.Turns()
        self._trained: set[str] = set()
        self.forget_attempt()

    def forget_attempt(self) -> None:
        self._readings: list[tuple[Site, dict[str, object], Any]] = []
        # By id: an activation's version and sketch, a parameter's name, and whose gradient was read.
        self._seen: dict[int, tuple[weakref.ref[Any], int, Any]] = {}
        self._names: dict[int, str] = {}
        self._read_before_clipping: set[int] = set()

    def _read(
        self, site: Site, tensor: Any, with_values: bool = True, known: Any = None, scale: Any = None
    ) -> Any:
        local = digests.local_part(tensor)
        if not digests.is_readable(local) or not local.numel():
            return None
        if len(self._readings) >= _MOST_TENSORS:
            message = (
                f"processes had over {_MOST_TENSORS} tensors in a step, and the rest have no fingerprint"
            )
            nvtx.note("tensors_not_measured", message, once=True)
            return None
        sketch = known
        with own_time.measured(), contained("fingerprints"):
            sketch = sketches.sketch_of(tensor, with_values, scale) if known is None else known
        if sketch is None:
            return None
        shape = ",".join(map(str, tensor.shape))
        facts = {"dtype": models.dtype_name(local.dtype), "shape": shape, "elements": local.numel()}
        self._readings.append((site, facts, sketch))
        return sketch

    def _known_sketch(self, tensor: Any) -> Any:
        seen = self._seen.get(id(tensor))
        return seen[2] if seen and id(seen[0]()) == id(tensor) and seen[1] == tensor._version else None

    def _read_activation(self, site: Site, tensor: Any, with_values: bool) -> None:
        if not with_values and tensor.numel() < digests.FEWEST_ELEMENTS:
            return
        sketch = self._read(site, tensor, with_values, self._known_sketch(tensor))
        # swap_tensors() refuses a weight that has a weak reference.
        if sketch is not None and not (tensor.is_inference() or isinstance(tensor, torch.nn.Parameter)):
            self._seen[id(tensor)] = weakref.ref(tensor), tensor._version, sketch

    def wants(self, name: str, outermost: bool) -> bool:
        """Every call but the validation of a model that is being trained, and those in a CUDA graph."""
        if job.is_paused or job.capture:
            return False
        if job.in_backward or not outermost:
            return job.in_backward or bool(self._stack.calls)
        if torch.is_grad_enabled():
            self._trained.add(name)
        return torch.is_grad_enabled() or name not in self._trained

    def _read_inputs(self, module: str, inputs: list[Any]) -> None:
        """Only what depends on weights gets more than a digest, so that no sample can be estimated."""
        calls = self._stack.calls
        for slot, tensor in enumerate(inputs):
            if self._known_sketch(tensor) is not None:
                continue
            is_computed = tensor.requires_grad and not tensor.is_leaf
            if calls or is_computed:
                site = Site("input", calls[-1].module if calls else _BETWEEN, module, slot)
            else:
                site = Site("received" if tensor.requires_grad else "batch", module, None, slot)
            self._read_activation(site, tensor, is_computed)

    @contextlib.contextmanager
    def call(self, callee: Any, compiled: bool, inputs: tuple[Any, ...]) -> Iterator[list[Any]]:
        """Yields a list for the call's result. A checkpoint's recomputation only maps nodes to modules."""
        facts = models.facts_of(callee) if isinstance(callee, torch.nn.Module) else None
        module, calls = facts.name if facts else callee.__name__, self._stack.calls
        results: list[Any] = []
        # FSDP shows a module's whole parameters only while it runs.
        for name, parameter in callee._parameters.items() if facts else ():
            self._names[id(parameter)] = name if facts and facts.is_whole else f"{module}.{name}"
        # A wrapper, or a weightless module that is in no model, counts as part of its caller.
        if calls and (calls[-1].module == module or (facts and facts.is_whole and not facts.has_weights)):
            calls[-1].compiled |= compiled
            yield results
            return
        if not job.in_backward:
            self._read_inputs(module, tensors_among(inputs, 2))
        calls.append(Call(module, compiled))
        outer = self._turns.give_to(calls[-1])
        try:
            yield results
        finally:
            calls.pop()
            self._turns.give_to(outer)
        for slot, tensor in enumerate(() if job.in_backward else tensors_among(results)):
            from_weights = tensor.requires_grad or bool(facts and facts.has_weights)
            self._read_activation(Site("output", module, None, slot), tensor, from_weights)

    def _name_parameters(self) -> None:
        self._names.update((id(parameter), name) for name, parameter in models.trainable_parameters())

    def _read_slots(self, sites: dict[int, Site], gradients: Any, *unused: Any) -> None:
        for index, site in sites.items():
            if gradients[index] is not None:
                self._read(site, gradients[index])

    def backward_begins(self, roots: list[Any], cleanup: contextlib.ExitStack, is_inner: bool) -> None:
        roots = tensors_among(roots)
        if not is_inner:
            self._name_parameters()
            for slot, root in enumerate(roots):
                self._read(Site("loss", LOSS, None, slot), root, with_values=False)
        if compat.compiles_autograd():
            message = "processes compile their backward pass, whose tensors have no fingerprint"
            return nvtx.note("tensors_not_measured", message, once=True)
        with own_time.measured():
            given, results = sites_in_graph(roots, is_inner, self._turns, self._names)
        for node, sites in given.items():
            cleanup.callback(
                node.register_prehook(shielded(functools.partial(self._read_slots, sites))).remove
            )
        for node, sites in results.items():
            cleanup.callback(node.register_hook(shielded(functools.partial(self._read_slots, sites))).remove)

    def _read_gradient(self, name: str, weight: Any, scale: Any = None) -> None:
        if weight.grad is not None:
            self._read(site_of_parameter("gradient", name), weight.grad, scale=scale)

    def clipping_begins(self, weights: Sequence[Any]) -> None:
        """Clipping would spread one gradient's difference to all, and hide a wrong scale."""
        with contained("fingerprints"):
            for weight in weights:
                if id(weight) in self._names and id(weight) not in self._read_before_clipping:
                    self._read_before_clipping.add(id(weight))
                    self._read_gradient(self._names[id(weight)], weight)

    @contextlib.contextmanager
    def update(self, optimizer: Any) -> Iterator[None]:
        """An engine's optimizer holds copies of the weights, which have no names."""
        self._name_parameters()
        weights = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]
        named = [(self._names.get(id(each), f"(weight {place})"), each) for place, each in enumerate(weights)]
        scale = getattr(optimizer, "grad_scale", None)

        def read_gradients() -> None:
            for name, weight in named:
                if id(weight) not in self._read_before_clipping:
                    self._read_gradient(name, weight, scale)

        for name, weight in named:
            self._read(site_of_parameter("weights", name), weight)
        backwards = job.backwards
        read_gradients()
        yield
        # A closure makes the gradients inside the step.
        if job.backwards > backwards:
            read_gradients()
        for name, weight in named:
            self._read(site_of_parameter("updated", name), weight)

    def step_ends(self) -> None:
        if not job.samples.tensors:
            return
        by_device = collections.defaultdict(list)
        for position, (site, facts, sketch) in enumerate(self._readings):
            by_device[sketch.device].append(((position, site, facts, len(sketch)), sketch))
        self.forget_attempt()
        with own_time.measured():
            for readings in by_device.values():
                heads, vectors = zip(*readings)
                job.readback.request_elements(
                    torch.cat(vectors), functools.partial(_mark_all, job.step, heads)
                )


fingerprinter = Fingerprinter()
forks.reset_in_children(fingerprinter)


def install() -> None:
    job.at_step_end.append(fingerprinter.step_ends)
    job.at_replay.append(fingerprinter.forget_attempt)
