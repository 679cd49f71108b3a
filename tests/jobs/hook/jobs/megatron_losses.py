"""Megatron-Core's schedule, with a loss function that returns another shape in each step."""

import json
import time

import torch
from megatron.core import parallel_state
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.transformer import TransformerConfig

SHAPES = [
    lambda loss: {"lm loss": loss.item()},
    lambda loss: {"z loss": loss / 100, "loss": loss},
    lambda loss: {"avg": loss},
    lambda loss: {"lm loss": (loss * 8, 8)},
    lambda loss: {"lm loss": [loss * 8, torch.tensor(8)]},
    lambda loss: {"accuracy": loss * 0},
]

torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
parallel_state.initialize_model_parallel()
model = torch.nn.Embedding(8, 4).cuda()
model.config = TransformerConfig(
    num_layers=1, num_attention_heads=1, grad_scale_func=lambda loss: loss * 1024
)
model.model_type, model.set_input_tensor = None, lambda _: None
optimizer = torch.optim.AdamW(model.parameters(), 0.1)


def run_schedule(shape, forward_only):
    seen = []

    def loss_of(output):
        loss = output.square().mean()
        seen.append(loss.item())
        # A pause counts only for the time that it adds, so it must stand out from the steps' jitter.
        time.sleep(0.1 if forward_only else 0)
        return loss, shape(loss.detach().clone())

    get_forward_backward_func()(
        forward_step_func=lambda _, model: (model(torch.randint(8, (2, 4)).cuda()), loss_of),
        data_iterator=None,
        model=[model],
        num_microbatches=2,
        seq_length=4,
        micro_batch_size=2,
        forward_only=forward_only,
    )
    return sum(seen) / len(seen)


losses = []
for step, shape in enumerate(SHAPES):
    optimizer.zero_grad()
    losses.append(run_schedule(shape, forward_only=False))
    optimizer.step()
    if step == 3:
        run_schedule(shape, forward_only=True)
print(json.dumps(losses))
