"""TRL's trainers on a small Llama with random weights. It prints the Trainer's own log."""

import argparse
import json
import random
import sys

import datasets
import peft
import tokenizers
import torch
import transformers
import trl

LAYERS, HIDDEN, INNER = 2, 64, 128
# GRPO trains twice on each completion, so only every second step has rollouts.
USES = 2
WORDS = [f"w{index}" for index in range(60)]

parser = argparse.ArgumentParser()
parser.add_argument("trainer", choices=["sft", "dpo", "grpo"])
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--save-every", type=int)
options = parser.parse_args()
rng = random.Random(0)


def make_tokenizer():
    vocabulary = {word: index for index, word in enumerate(["[PAD]", "[EOS]", "[UNK]", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]", eos_token="[EOS]")


def make_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": HIDDEN, "intermediate_size": INNER, "num_hidden_layers": LAYERS}
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS) + 3, num_attention_heads=4, pad_token_id=0, eos_token_id=1, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def text(length):
    return " " + " ".join(rng.choices(WORDS, k=length))


def samples(make):
    return datasets.Dataset.from_list([make() for _ in range(64)])


def reward(completions, **_):
    return [float(each.count("1")) for each in completions]


def make_trainer():
    settings = {
        "output_dir": "output",
        "max_steps": options.steps,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "learning_rate": 1e-3,
        "logging_steps": 1,
        "save_strategy": "steps" if options.save_every else "no",
        "save_steps": options.save_every or 500,
        "use_cpu": True,
        "ddp_backend": "gloo",
        "ddp_find_unused_parameters": False,
        "bf16": False,
        "report_to": [],
        "disable_tqdm": True,
    }
    parts = {"model": make_model(), "processing_class": make_tokenizer()}
    if options.trainer == "sft":
        data = samples(
            lambda: {"prompt": text(length := rng.randint(2, 12)), "completion": text(15 - length)}
        )
        lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"])
        return trl.SFTTrainer(args=trl.SFTConfig(**settings), train_dataset=data, peft_config=lora, **parts)
    if options.trainer == "dpo":
        data = samples(lambda: {"prompt": text(6), "chosen": text(9), "rejected": text(9)})
        return trl.DPOTrainer(
            args=trl.DPOConfig(**settings), train_dataset=data, ref_model=make_model(), **parts
        )
    # With completions of one length there is no padding, which the Trainer's count of tokens leaves out.
    lengths = {"max_completion_length": 10, "generation_kwargs": {"suppress_tokens": [0, 1]}}
    config = trl.GRPOConfig(num_generations=4, num_iterations=USES, **lengths, **settings)
    data = samples(lambda: {"prompt": text(6)})
    return trl.GRPOTrainer(args=config, train_dataset=data, reward_funcs=reward, **parts)


def flops_of_a_token():
    """By the shapes, for sequences of 16. Each product has one in the backward pass for each gradient."""
    blocks, attention = 2 * LAYERS * (4 * HIDDEN**2 + 3 * HIDDEN * INNER), 4 * LAYERS * HIDDEN * 16
    head = 2 * HIDDEN * (len(WORDS) + 3)
    if options.trainer == "sft":
        adapters = 2 * LAYERS * 2 * (2 * HIDDEN * 4)
        return 2 * (blocks + head) + 3 * (attention + adapters)
    if options.trainer == "dpo":
        # Its reference model has a forward pass.
        return 4 * (blocks + attention + head)
    # The head sees the completion alone, and the token before it.
    return 3 * (blocks + attention + head * 11 / 16)


trainer = make_trainer()
trainer.train()
if trainer.is_world_process_zero():
    lines = [line for line in trainer.state.log_history if "loss" in line]
    tokens = (
        max(line.get("num_tokens", 0) for line in lines)
        * (USES if options.trainer == "grpo" else 1)
        / len(lines)
    )
    for line in lines:
        work = {"tokens": tokens, "flops": tokens * flops_of_a_token()}
        sys.stdout.write(f"\nLOG {json.dumps(line | work)}\n")
torch.distributed.destroy_process_group()
