"""Jobs that look at themselves. Each must see the same with and without the hook."""

import _thread
import collections
import copy
import ctypes
import functools
import gc
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import warnings
import weakref
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from loops import STEPS, counting_backend, loss_of, network, scaled, sgd, spread, unscaled
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader


def whole_step(model, optimizer, scheduler, batch):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(batch), torch.zeros(8, 4)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()


def train_with(step, model):
    optimizer = sgd(model)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    for batch in DataLoader(torch.randn(8 * STEPS, 16), 8):
        step(model, optimizer, scheduler, batch)


def traced_by_the_profiler():
    model = spread(network())
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], with_stack=True
    ) as profiler:
        train_with(whole_step, model)
        scaled(model, steps=2)
        torch.save({}, io.BytesIO())
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        names = [event.get("name", "") for event in json.loads(Path(file.name).read_text())["traceEvents"]]
    kinds = ("nn.Module: ", "Optimizer.", "aten::addmm", "gloo:", "enumerate(DataLoader)")
    return {"model": model, "events": collections.Counter(name for name in names if name.startswith(kinds))}


def compiled_as_a_whole():
    graphs, model = [], network()
    train_with(torch.compile(whole_step, backend=counting_backend(graphs)), model)
    return {"model": model, "graphs": graphs, "breaks": sum(counters["graph_break"].values())}


def compiled_one_by_one():
    """PyTorch's own functions, and functions that are compiled already."""
    graphs, model = [], network()
    compile = functools.partial(torch.compile, backend=counting_backend(graphs))
    optimizer, clip = sgd(model), compile(nn.utils.clip_grad_norm_)
    update, loss = compile(optimizer.step), compile(compile(lambda batch: model(batch).square().mean()))
    for _ in range(3):
        model.forward = compile(model.forward)
        loss(torch.ones(8, 16)).backward()
        clip(list(model.parameters()), 1.0)
        update()
    return {"model": model, "graphs": graphs}


def compiled_autograd():
    from torch._dynamo import compiled_autograd

    model, captures = network(), []
    optimizer = sgd(model)
    enable = getattr(compiled_autograd, "_enable", None) or compiled_autograd.enable
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model, torch.float32)
        with enable(torch.compile(backend="eager", fullgraph=True)):
            loss.backward()
        optimizer.step()
        captures.append(counters["compiled_autograd"]["captures"])
    return {"model": model, "captures": captures}


def exported():
    """After two steps comes one whose modules are timed."""
    from torch.fx.experimental.proxy_tensor import make_fx

    model, batch = network(), torch.ones(3, 16)
    unscaled(model, steps=2)
    program = torch.export.export(model, (batch,), dynamic_shapes=({0: torch.export.Dim("rows")},))
    graphs = program.graph_module, torch.fx.symbolic_trace(model), make_fx(model)(batch)
    if hasattr(torch.jit, "trace"):
        torch.jit.trace(model, batch)
    unscaled(model, steps=3)
    nodes = [[node.name for node in each.graph.nodes] for each in graphs]
    return {"model": model, "nodes": nodes, "dynamic": len(program.range_constraints)}


def deepest_model():
    """How deeply modules can nest, in a step that the hook does not sample."""
    model = nn.Linear(16, 4)
    unscaled(model, steps=STEPS)
    nested, depth = model, 0
    try:
        while True:
            nested = nn.Sequential(nested)
            nested(torch.ones(16))
            depth += 1
    except RecursionError:
        return {"model": model, "depth": depth}


def pickled_by_value():
    """cloudpickle saves a class of the job's with all its functions."""
    import cloudpickle

    class Descent(torch.optim.SGD):
        def step(self):
            super().step()

    model = network()
    optimizer = Descent(model.parameters(), 0.1)
    unscaled(model, optimizer)
    data = cloudpickle.dumps([optimizer, nn.utils.clip_grad_norm_, sys.exit])
    load = "import pickle, sys; optimizer, *_ = pickle.load(sys.stdin.buffer); optimizer.step()"
    subprocess.run([sys.executable, "-c", load], input=data, check=True, env={**os.environ, "PYTHONPATH": ""})
    return {"model": pickle.loads(pickle.dumps(copy.deepcopy(model)))}


def mocked():
    model = network()
    with mock.patch("torch.save", autospec=True) as save, mock.patch.object(nn.Module, "__call__") as call:
        torch.save({}, "nowhere")
        model(None)
    return {**unscaled(model), "calls": [save.call_count, call.call_count]}


def warned():
    """A warning names the line that called PyTorch, and filters go by that line's module."""
    model = network()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.optim.lr_scheduler.StepLR(sgd(model), 1).step()
        nn.functional.mse_loss(torch.ones(2, 1), torch.ones(2))
    return {"model": model, "places": [(each.filename, each.lineno) for each in caught]}


def group_in_python():
    """It overrides one method, calls its base from there, and leaves the others to C++."""

    class Group(dist.ProcessGroup):
        def allreduce(self, *args):
            return super().allreduce(*args)

    errors = []
    for method, options in (("allreduce", dist.AllreduceOptions()), ("broadcast", dist.BroadcastOptions())):
        try:
            getattr(Group(0, 1), method)([torch.ones(1)], options)
        except RuntimeError as error:
            errors.append(str(error)[:40])
    return {"model": nn.Identity(), "errors": errors}


def signalled_in_a_collection():
    """The signal comes from C, in the middle of the collection, and its handler raises."""
    facts = unscaled(network(), steps=2)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    garbage = nn.Identity()
    garbage.itself = [garbage]
    garbage(torch.ones(1))
    sends = weakref.ref(garbage, functools.partial(ctypes.PyDLL(None).kill, os.getpid(), int(signal.SIGTERM)))
    sends.__callback__.func.argtypes = ctypes.c_int, ctypes.c_int, ctypes.py_object
    del garbage
    try:
        gc.collect()
        time.sleep(0)
    except SystemExit as error:
        return {**facts, "exit_code": error.code}
    return facts


def with_green_threads():
    """As under gevent, what starts a thread runs its function on this one."""
    _thread.start_new_thread = lambda function, args: function(*args)
    return unscaled(network(), steps=2)


def with_a_lazy_batch():
    class Batch(dict):
        def __getitem__(self, key):
            return torch.randn(8, 16)

        def values(self):
            return map(self.__getitem__, self)

    class Reader(nn.Linear):
        def forward(self, batch):
            return super().forward(batch["x"])

    model = Reader(16, 4)
    return unscaled(model, loss=lambda _: model(Batch(x=None)).sum())


def with_secrets():
    if ampscope := sys.modules.get("ampscope"):
        ampscope.config(hub_token="CONFIGSECRET", source="s3://user:URLSECRET@bucket/data")
    facts = unscaled(network(), steps=2)
    try:
        raise OSError("403 for https://user:ERRORSECRET@bucket.example/shard")
    except OSError:
        sys.excepthook(*sys.exc_info())
    return facts


def resumed():
    """PyTorch makes an optimizer's state by a step with no gradients."""
    from torch.distributed.checkpoint.state_dict import get_state_dict

    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    get_state_dict(model, optimizer)
    return unscaled(model, optimizer)
