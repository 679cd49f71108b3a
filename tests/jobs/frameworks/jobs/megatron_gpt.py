"""Megatron-Core's GPT. It logs each step as Megatron-LM's loop does, and has more masked labels on rank 1."""

import argparse
import functools
import json
import os
import sys

import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, distributed, optimizer
from megatron.core import parallel_state as groups
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.moe import moe_utils
from megatron.core.transformer.transformer_config import TransformerConfig

LAYERS, HIDDEN, VOCABULARY, LENGTH, MICRO_BATCH, MICRO_BATCHES = 2, 64, 128, 16, 2, 4

# Without Transformer Engine, this release leaves the name undefined.
moe_utils.te_general_gemm = None

parser = argparse.ArgumentParser()
for name in ("--tensor", "--pipeline", "--experts"):
    parser.add_argument(name, type=int, default=1)
parser.add_argument("--fp16", action="store_true")
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--save-every", type=int)
options = parser.parse_args()


def build():
    dtype = torch.float16 if options.fp16 else torch.bfloat16
    precision = {"fp16": options.fp16, "bf16": not options.fp16, "params_dtype": dtype}
    experts = {"num_moe_experts": 2, "moe_router_topk": 1, "moe_router_pre_softmax": True}
    config = TransformerConfig(
        num_layers=LAYERS,
        hidden_size=HIDDEN,
        num_attention_heads=4,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        use_cpu_initialization=True,
        add_bias_linear=False,
        pipeline_dtype=dtype,
        deallocate_pipeline_outputs=True,
        tensor_model_parallel_size=options.tensor,
        pipeline_model_parallel_size=options.pipeline,
        expert_model_parallel_size=options.experts,
        moe_token_dispatcher_type="alltoall",
        **precision,
        **(experts if options.experts > 1 else {}),
    )
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(num_experts=config.num_moe_experts),
        vocab_size=VOCABULARY,
        max_sequence_length=LENGTH,
        pre_process=groups.is_pipeline_first_stage(),
        post_process=groups.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=True,
    ).cuda()
    sharded = {"use_distributed_optimizer": not options.fp16}
    reduction = distributed.DistributedDataParallelConfig(overlap_grad_reduce=True, **sharded)
    model = distributed.DistributedDataParallel(config, reduction, Float16Module(config, model))
    settings = optimizer.OptimizerConfig(lr=1e-3, initial_loss_scale=2**20, **sharded, **precision)
    adam = optimizer.get_megatron_optimizer(settings, [model])
    config.finalize_model_grads_func = distributed.finalize_model_grads
    config.no_sync_func, config.grad_scale_func = model.no_sync, adam.scale_loss
    return model, adam


def loss_of(mask, losses):
    total, tokens = (losses.float() * mask).sum(), mask.sum().int()
    return total, tokens, {"lm loss": torch.cat([total.detach().clone().view(1), tokens.view(1)])}


def forward(generator, model):
    text = torch.randint(1, 4, (MICRO_BATCH, LENGTH + 1), generator=generator).cumsum(1).cuda()
    positions = torch.arange(LENGTH).expand(MICRO_BATCH, LENGTH).cuda()
    future = torch.ones(1, 1, LENGTH, LENGTH).triu(1).bool().cuda()
    mask = (positions >= 12 * groups.get_data_parallel_rank()).float()
    output = model(text[:, :-1], positions, future, labels=text[:, 1:].contiguous())
    return output, functools.partial(loss_of, mask)


def work_of_a_step():
    """Narayanan et al., 2021, without recomputation. A router sends each token to one expert."""
    tokens = MICRO_BATCHES * MICRO_BATCH * LENGTH * groups.get_data_parallel_world_size()
    per_token = 72 * LAYERS * HIDDEN**2 * (1 + LENGTH / (6 * HIDDEN) + VOCABULARY / (12 * LAYERS * HIDDEN))
    return {"tokens": tokens, "flops": tokens * per_token}


def main():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    groups.initialize_model_parallel(
        options.tensor, options.pipeline, expert_model_parallel_size=options.experts
    )
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)
    model, adam = build()
    generator = torch.Generator().manual_seed(groups.get_data_parallel_rank())
    for step in range(1, options.steps + 1):
        model.zero_grad_buffer()
        adam.zero_grad()
        results = get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=generator,
            model=[model],
            num_microbatches=MICRO_BATCHES,
            seq_length=LENGTH,
            micro_batch_size=MICRO_BATCH,
            forward_only=False,
        )
        applied, norm, _ = adam.step()
        if results:
            sums = torch.vstack([each["lm loss"] for each in results]).sum(0)
            dist.all_reduce(sums, group=groups.get_data_parallel_group(with_context_parallel=True))
        if dist.get_rank() == dist.get_world_size() - 1:
            line = {
                "loss": (sums[0] / sums[1]).item(),
                "grad_norm": norm and float(norm),
                "skipped": not applied,
            }
            sys.stdout.write(f"\nLOG {json.dumps(line | work_of_a_step())}\n")
        if options.save_every and step % options.save_every == 0:
            os.makedirs(folder := f"checkpoint-{step}", exist_ok=True)
            dist_checkpointing.save(model.module.sharded_state_dict(), folder)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
