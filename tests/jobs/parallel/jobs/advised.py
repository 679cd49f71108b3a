"""Jobs that follow one line of advice, exactly as it is printed.

A line leaves out the arguments that a job has anyway, so the names that it uses come with those filled in.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import engines
import native
import torch.distributed as dist
from loops import DEVICE
from shapes import BATCH
from torch.distributed import fsdp, pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from workload import Block, Descent, Network, Rows, Shards, loss_of, train, train_plainly, updater


def lines():
    path = Path(sys.argv[1], "advice.json")
    return json.loads(path.read_text()) if path.exists() else []


def accumulating(clock, model, code, backward=lambda loss: loss.backward(), **names):
    """`code` begins each micro-batch, or is a `with` for all but the last."""
    batches = []

    def passes(batch):
        batches.append(batch)
        is_last = len(batches) % clock.options.accumulate == 0
        scope = {**names, "model": model, "is_last_micro_batch": is_last}
        scope["run"] = lambda: backward(loss_of(model(batch)))
        if code.endswith(":"):
            exec("run()" if is_last else f"{code} run()", scope)
        else:
            exec(f"{code}; run()", scope)

    train(clock, dist.get_rank(), passes, updater(model, clock))
    return {"model": Shards(model.parameters())}


def plain_ddp(clock, remedy, code):
    model = Network(clock) if remedy == "bucket_size" else DistributedDataParallel(Network(clock))
    if remedy == "reduce_once":
        return accumulating(clock, model, code)
    scope = {
        "model": model,
        "DistributedDataParallel": DistributedDataParallel,
        "default_hooks": default_hooks,
    }
    exec(code, scope)
    return train_plainly(scope["model"], clock, dist.get_rank())


def with_fsdp1(clock, remedy, code):
    wrap = partial(fsdp.FullyShardedDataParallel, device_id=native.device())
    if remedy != "shard_by_layer":
        wrap = partial(wrap, auto_wrap_policy=ModuleWrapPolicy({Block}))
    if remedy == "reduce_once":
        return accumulating(clock, wrap(Network(clock)), code)
    names = {"FullyShardedDataParallel": wrap, "ModuleWrapPolicy": ModuleWrapPolicy, "Layer": Block}
    return train_plainly(eval(code, {**vars(fsdp), **names, "model": Network(clock)}), clock, dist.get_rank())


def with_fsdp2(clock, remedy, code):
    model, mesh = Network(clock), native.mesh_of("dp")
    scope = {"fully_shard": partial(fsdp.fully_shard, mesh=mesh), "layers": model.blocks}
    if remedy == "reduce_once":
        return accumulating(clock, native.shard(model, mesh, clock.options), code)
    if remedy == "overlap":
        native.shard(model, mesh, clock.options)
        for layer, next_layer in zip(model.blocks, model.blocks[1:]):
            exec(code, {"layer": layer, "next_layer": next_layer})
    else:
        for layer in model.blocks if remedy == "keep_gathered" else [None]:
            exec(code, {**scope, "layer": layer})
        fsdp.fully_shard(model, mesh=mesh)
    return train_plainly(model, clock, dist.get_rank())


def with_schedule(clock, _remedy, code):
    def schedule(stage, _chunks, **others):
        name = code.partition("(")[0]
        return eval(code, {name: partial(getattr(pipelining, name), **others), "stage": stage})

    return native.pipeline(clock, schedule)


def with_deepspeed(clock, stage, code):
    config = engines.deepspeed_config(stage, clock.options)
    for key, value in json.loads(f"{{{code}}}").items():
        config[key] = {**config[key], **value} if isinstance(value, dict) else value
    return engines.zero(clock, config)


def with_transformers(clock, _remedy, code):
    return engines.trainer(clock, lambda make: eval(code, {"TrainingArguments": make}))


def with_accelerate(clock, remedy, code):
    import accelerate

    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    make = partial(accelerate.Accelerator, cpu=DEVICE == "cpu")
    accelerator = make() if remedy == "reduce_once" else eval(code, {**vars(accelerate), "Accelerator": make})
    model = accelerator.prepare(Network(clock))
    code = code if remedy == "reduce_once" else "pass"
    return accumulating(clock, model, code, accelerator.backward, accelerator=accelerator)


def with_lightning(clock, _remedy, code):
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment
    from lightning.pytorch.strategies import DDPStrategy

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = Network(clock)

        def training_step(self, batch):
            return loss_of(self.body(batch))

        def configure_optimizers(self):
            return Descent(self.parameters(), clock)

    ranks, model = dist.get_world_size(), Module()
    names = {
        "Trainer": partial(
            lightning.Trainer, accelerator=DEVICE, devices=ranks, max_epochs=1, barebones=True
        ),
        "DDPStrategy": partial(DDPStrategy, cluster_environment=LightningEnvironment()),
        "default_hooks": default_hooks,
    }
    eval(code, names).fit(model, DataLoader(Rows(clock, seed=0, replicas=ranks), batch_size=BATCH))
    return {"model": Shards(model.parameters())}


def advised(clock):
    line = lines()[clock.options.line]
    sharding = line["sharding"] or ""
    if sharding.startswith("zero"):
        return with_deepspeed(clock, int(sharding[-1]), line["code"])
    jobs = {
        "fsdp1": with_fsdp1,
        "fsdp2": with_fsdp2,
        "pipeline": with_schedule,
        "none": plain_ddp,
        "transformers": with_transformers,
        "accelerate": with_accelerate,
        "lightning": with_lightning,
    }
    job = jobs["pipeline" if line["remedy"] == "more_chunks" else sharding or line["framework"]]
    return job(clock, line["remedy"], line["code"])
