"""Models whose FLOPs follow from their shapes."""

import contextlib
import warnings

import torch
import torch.distributed as dist
from plants import BATCH, LENGTH, WORDS
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS = 2, 64, 176, 4, 2


def small_llama(words=WORDS, attention="sdpa"):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_hidden_layers": LAYERS}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS}
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=words, attn_implementation=attention, use_cache=False, **sizes, **heads)
    )


def flops_per_token(length):
    """Six for each weight that multiplies, and twelve for each other place and each channel of attention."""
    weights = LAYERS * (2 * WIDTH * WIDTH * (HEADS + KEY_HEADS) // HEADS + 3 * WIDTH * HIDDEN) + WIDTH * WORDS
    return 6 * weights + 12 * LAYERS * length * WIDTH


def train(model, loss_of, folder, traced, accumulate=1):
    spread = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    profiler = torch.profiler.profile(
        record_shapes=True,
        schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(str(folder / "trace.json")),
    )
    with profiler if traced else contextlib.nullcontext():
        for _ in range(12):
            for _ in range(accumulate):
                loss_of(spread).backward()
            optimizer.step()
            optimizer.zero_grad()
            if traced:
                profiler.step()


def llama(folder, attention="sdpa", recomputes="no", accumulate=1, traced=0):
    model = small_llama(attention=attention).train()
    if recomputes != "no":
        model.gradient_checkpointing_enable({"use_reentrant": recomputes == "reentrant"})
    tokens = torch.randint(WORDS, (BATCH, LENGTH))
    train(model, lambda spread: spread(input_ids=tokens, labels=tokens).loss, folder, traced, accumulate)
    per_token = flops_per_token(LENGTH)
    return {
        "model": model,
        "tokens": accumulate * tokens.numel(),
        "flops": accumulate * tokens.numel() * per_token,
    }


def convolutions(folder, traced=0):
    def network():
        return nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ConvTranspose2d(16, 8, 2, 2),
            nn.Flatten(2),
            nn.Conv1d(8, 4, 5, 3),
            nn.Conv1d(4, 4, 3, padding=200, dilation=100),
        )

    model, images = network(), torch.randn(BATCH, 3, 32, 32)
    train(model, lambda spread: spread(images).square().mean(), folder, traced)
    with FlopCounterMode(display=False) as counter:
        network()(images).square().mean().backward()
    return {"model": model, "flops": counter.get_total_flops()}


def varied_llama(folder, attention="sdpa"):
    model, lengths = small_llama(attention=attention).train(), iter([40, 24] + [200] * 10)

    def loss_of(spread):
        tokens = torch.randint(WORDS, (2, next(lengths)))
        return spread(input_ids=tokens, labels=tokens).loss

    train(model, loss_of, folder, traced=0)
    return {"model": model, "tokens": 400, "flops": 400 * flops_per_token(200)}


def own_profiler(folder):
    model, events = nn.Sequential(nn.Linear(8, 8)), []

    def profile(module, inputs):
        with torch.profiler.profile() as profiler:
            inputs[0].sum()
        events.append(len(profiler.events()))

    model[0].register_forward_pre_hook(profile)
    train(model, lambda spread: spread(torch.ones(4, 8)).sum(), folder, traced=0)
    return {"model": model, "events": min(events)}


def strict_warnings(folder):
    warnings.simplefilter("error")
    model = nn.Conv2d(3, 4, 3, padding="same")
    train(model, lambda spread: spread(torch.ones(2, 3, 8, 8)).sum(), folder, traced=0)
    return {"model": model}


def jagged(folder):
    model = nn.Linear(8, 8)
    batch = torch.nested.nested_tensor([torch.ones(2, 8), torch.ones(5, 8)], layout=torch.jagged)
    train(model, lambda spread: spread(batch).values().sum(), folder, traced=0)
    return {"model": model}


def many_weights(folder):
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(600)))
    train(model, lambda spread: spread(torch.ones(4, 2)).sum(), folder, traced=0)
    return {"model": model}
