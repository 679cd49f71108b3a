"""Usage: logging_jobs.py JOB FOLDER.

A tiny job that prints its framework's own log. FOLDER/own.json gets its losses.
"""

import json
import logging
import os
import sys
from pathlib import Path

import torch

STEPS, BATCH = 12, 4
losses = []


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, x):
        return {"loss": noted(self.layer(x).square().mean())}


def noted(loss):
    losses.append(loss.item())
    return loss


def trainer(folder):
    import transformers

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        learning_rate=0.05,
        logging_steps=1,
        save_steps=STEPS // 2,
        report_to=[],
        disable_tqdm=False,
        dataloader_pin_memory=False,
    )
    samples = [{"x": row} for row in torch.randn(STEPS * BATCH, 8)]
    transformers.Trainer(Model(), arguments, train_dataset=samples).train()


def deepspeed(folder):
    os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo")
    import deepspeed

    # It would compile an extension, which only inference uses.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    deepspeed.utils.logger.setLevel(logging.INFO)
    for handler in deepspeed.utils.logger.handlers:
        handler.setLevel(logging.INFO)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
    deepspeed.init_distributed("gloo")
    # Only the pipeline's engine prints the loss.
    model = deepspeed.PipelineModule(
        [torch.nn.Linear(8, 1)], num_stages=1, loss_fn=lambda output, _: noted(output.square().mean())
    )
    config = {"train_batch_size": BATCH, "steps_per_print": 1}
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.SGD(model.parameters(), 0.05), config=config
    )
    # One batch, so that the loss falls clear of any noise.
    batches = iter([(torch.randn(BATCH, 8), torch.zeros(BATCH))] * STEPS)
    for _ in range(STEPS):
        engine.train_batch(batches)


def lightning(folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = Model()

        def training_step(self, batch):
            loss = self.body(batch)["loss"]
            self.log("train_loss", loss, prog_bar=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.05)

    bar = lightning.pytorch.callbacks.TQDMProgressBar()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    batches = torch.utils.data.DataLoader(torch.randn(STEPS * BATCH // 2, 8), BATCH)
    lightning.Trainer(accelerator="cpu", max_epochs=2, callbacks=[bar], default_root_dir=folder, **quiet).fit(
        Module(), batches
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](sys.argv[2])
    Path(sys.argv[2], "own.json").write_text(json.dumps(losses))
