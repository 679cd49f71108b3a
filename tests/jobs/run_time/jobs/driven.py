"""Evaluation and checkpoints as the frameworks do them."""

import os

import torch
from counted import small_llama
from plants import BATCH, LENGTH, WORDS, Model, Stopwatch
from torch.utils.data import DataLoader


def samples(count):
    rows = torch.randint(WORDS, (count, LENGTH))
    return [{"input_ids": row, "labels": row, "attention_mask": torch.ones_like(row)} for row in rows]


def hugging_face(folder):
    import transformers

    saving = Stopwatch()

    class Trainer(transformers.Trainer):
        def _save_checkpoint(self, *args, **kwargs):
            with saving.running():
                super()._save_checkpoint(*args, **kwargs)

    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=34,
        per_device_train_batch_size=BATCH,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=8,
        report_to=[],
        disable_tqdm=True,
        dataloader_pin_memory=False,
    )
    trainer = Trainer(
        small_llama(words=20_000), arguments, train_dataset=samples(400), eval_dataset=samples(64)
    )
    trainer.train()
    evaluating = sum(line.get("eval_runtime", 0) for line in trainer.state.log_history)
    return {"model": trainer.model, "evaluation": evaluating, "checkpoint": saving.seconds}


def lightning(folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body, self.evaluating = Model(), Stopwatch()

        def training_step(self, batch):
            return self.body(batch)

        def validation_step(self, batch):
            self.log("loss", self.body(batch))

        def on_validation_start(self):
            self.running = self.evaluating.running()
            self.running.__enter__()

        def on_validation_epoch_end(self):
            self.running.__exit__(None, None, None)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    os.chdir(folder)
    module, batches = Module(), DataLoader(torch.randint(WORDS, (40 * BATCH, LENGTH)), BATCH)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(every_n_train_steps=15)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        val_check_interval=12,
        num_sanity_val_steps=0,
        callbacks=[saver],
        **quiet,
    )
    trainer.fit(module, batches, batches)
    return {"model": module, "evaluation": module.evaluating.seconds}
