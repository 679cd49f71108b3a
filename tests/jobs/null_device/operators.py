"""Prints, for each operator, how far its results and gradients on CUDA lie from the CPU's in fp32."""

import json

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def attention(*inputs):
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
        return functional.scaled_dot_product_attention(*inputs, is_causal=True)


def rms_norm(rows, weight=None):
    return functional.rms_norm(rows, (4, 8), weight, eps=1e-5)


CASES = {
    "erfinv": (torch.erfinv, torch.float32, [(16,)]),
    "rms_norm": (rms_norm, torch.float32, [(2, 3, 4, 8), (4, 8)]),
    "rms_norm_without_weight": (rms_norm, torch.float32, [(3, 4, 8)]),
    "rms_norm_in_bf16": (rms_norm, torch.bfloat16, [(3, 4, 8), (4, 8)]),
    "attention_that_prefers_cudnn": (attention, torch.bfloat16, [(1, 2, 8, 16)] * 3),
}


def results(operator, inputs, device, dtype):
    inputs = [each.to(device, dtype).requires_grad_() for each in inputs]
    output = operator(*inputs)
    slope = torch.linspace(-1, 1, output.numel()).bfloat16().view(output.shape).to(output)
    return [each.detach().cpu().float() for each in (output, *torch.autograd.grad(output, inputs, slope))]


def relative_error(operator, dtype, shapes):
    inputs = [torch.empty(shape).uniform_(-0.9, 0.9).bfloat16() for shape in shapes]
    pairs = zip(results(operator, inputs, "cuda", dtype), results(operator, inputs, "cpu", torch.float32))
    return torch.stack([(ours - right).norm() / right.norm() for ours, right in pairs]).max().item()


torch.manual_seed(0)
print(json.dumps({name: relative_error(*case) for name, case in CASES.items()}))
