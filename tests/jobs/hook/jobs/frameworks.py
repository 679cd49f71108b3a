"""Loops that other libraries drive."""

import os

import torch
import torch.distributed as dist
from loops import DEVICE, STEPS, network, sgd
from torch.utils.data import DataLoader


class CountingScaler(torch.amp.GradScaler):
    def __init__(self):
        super().__init__(DEVICE, init_scale=2.0**22)
        self.steps, self.skipped = 0, []

    def update(self):
        before = self.get_scale()
        super().update()
        if self.get_scale() < before:
            self.skipped.append(self.steps)
        self.steps += 1


def rows():
    """Enough for two micro-batches a step."""
    count = 8 * 2 * STEPS * dist.get_world_size()
    return DataLoader(torch.randn(count, 16, generator=torch.Generator().manual_seed(0)), batch_size=8)


def with_accelerate():
    from accelerate import Accelerator

    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    accelerator = Accelerator(cpu=DEVICE == "cpu", gradient_accumulation_steps=2)
    # Accelerate makes a scaler of its own only for a GPU.
    accelerator.scaler = scaler = CountingScaler()
    model = network()
    model, optimizer, batches = accelerator.prepare(model, sgd(model), rows())
    for batch in batches:
        with accelerator.accumulate(model):
            with torch.autocast(DEVICE, torch.float16):
                loss = model(batch).float().square().mean()
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
    return {"model": model, "skipped": scaler.skipped}


def with_lightning():
    import lightning
    from lightning.pytorch.plugins import MixedPrecision
    from lightning.pytorch.plugins.environments import LightningEnvironment
    from lightning.pytorch.strategies import DDPStrategy

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = network()

        def training_step(self, batch):
            return self.body(batch).float().square().mean()

        def configure_optimizers(self):
            return sgd(self)

    model, scaler = Model(), CountingScaler()
    lightning.Trainer(
        accelerator=DEVICE,
        devices=dist.get_world_size(),
        strategy=DDPStrategy(cluster_environment=LightningEnvironment()),
        plugins=[MixedPrecision("16-mixed", DEVICE, scaler)],
        max_epochs=1,
        accumulate_grad_batches=2,
        barebones=True,
    ).fit(model, rows())
    return {"model": model, "skipped": scaler.skipped}
