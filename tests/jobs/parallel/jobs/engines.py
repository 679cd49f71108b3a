"""Layouts that DeepSpeed and the Hugging Face Trainer make."""

import functools
import os
import sys
import tempfile

import torch
import torch.distributed as dist
from loops import DEVICE
from shapes import BATCH
from workload import Descent, Network, Rows, Shards, loss_of, train

# The step whose gradients a variant "overflow" makes infinite.
OVERFLOWING_STEP = 3


def import_deepspeed():
    os.environ["DS_ACCELERATOR"] = DEVICE
    import deepspeed

    # It would compile an extension, which only inference uses.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    if DEVICE == "cpu":
        # It asks for fp16 in the processor. PyTorch computes in it on any.
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
    return deepspeed


def deepspeed_config(stage, options):
    config = {
        "train_micro_batch_size_per_gpu": BATCH,
        "gradient_accumulation_steps": options.accumulate,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 100_000},
    }
    if stage == 3:
        # Every weight is gathered for each pass that needs it, and no sooner.
        kept = ("param_persistence_threshold", "max_reuse_distance", "prefetch_bucket_size")
        config["zero_optimization"].update({f"stage3_{key}": 0 for key in kept})
    if options.variant == "autocast":
        config["torch_autocast"] = {"enabled": True, "dtype": str(options.torch_dtype)}
    elif options.dtype == "fp16":
        config["fp16"] = {
            "enabled": True,
            "initial_scale_power": 8,
            "hysteresis": 1,
            "loss_scale_window": 500,
        }
    elif options.dtype == "bf16":
        config["bf16"] = {"enabled": True}
    return config


def zero(clock, config):
    options, model = clock.options, Network(clock)
    engine, *_ = import_deepspeed().initialize(
        model=model, optimizer=Descent(model.parameters(), clock), config=config
    )

    def passes(batch):
        loss = loss_of(engine(batch if options.variant == "autocast" else batch.to(options.torch_dtype)))
        if options.dtype == "fp16" and engine.global_steps == OVERFLOWING_STEP:
            loss = loss * 1e8
        engine.scale(loss).backward() if options.variant == "own_backward" else engine.backward(loss)
        engine.step()
        return loss / options.accumulate

    losses = train(clock, dist.get_rank(), passes, update=lambda: None)
    return {"model": Shards(model.parameters()), "losses": losses, "skipped": engine.skipped_steps}


def zero0(clock):
    return zero(clock, deepspeed_config(0, clock.options))


def zero1(clock):
    return zero(clock, deepspeed_config(1, clock.options))


def zero2(clock):
    return zero(clock, deepspeed_config(2, clock.options))


def zero3(clock):
    return zero(clock, deepspeed_config(3, clock.options))


class WithLoss(Network):
    def forward(self, x):
        return {"loss": loss_of(super().forward(x))}


def trainer(clock, configure=lambda make: make()):
    import transformers

    class Steps(transformers.TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            clock.step_ends()

    ranks = dist.get_world_size()
    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1", LOCAL_WORLD_SIZE=str(ranks))
    model = WithLoss(clock)
    with tempfile.TemporaryDirectory() as folder, clock.running():
        make = functools.partial(
            transformers.TrainingArguments,
            folder,
            use_cpu=DEVICE == "cpu",
            ddp_backend=dist.get_backend(),
            max_steps=clock.options.steps,
            per_device_train_batch_size=BATCH,
            gradient_accumulation_steps=clock.options.accumulate,
            ddp_find_unused_parameters=False,
            dataloader_pin_memory=False,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        transformers.Trainer(
            model,
            configure(make),
            data_collator=lambda rows: {"x": torch.stack(rows)},
            train_dataset=Rows(clock, seed=0, replicas=ranks),
            optimizers=(Descent(model.parameters(), clock), None),
            callbacks=[Steps()],
        ).train()
    return {"model": Shards(model.parameters())}


def trainer_zero2(clock):
    import_deepspeed()
    config = {**deepspeed_config(2, clock.options), "gradient_clipping": "auto"}
    return trainer(clock, lambda make: make(deepspeed=config))
