"""reference_gradients.py IN.npz OUT.npz: the transformer's gradients, by PyTorch's own modules in fp64."""

import sys

import numpy as np
import torch

saved = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
width = saved["weight/norm.weight"].numel()
block = {
    "norm1": "norm1.",
    "qkv": "self_attn.in_proj_",
    "project": "self_attn.out_proj.",
    "norm2": "norm2.",
    "expand": "linear1.",
    "contract": "linear2.",
}
weights = {
    name[7:]: array.double().requires_grad_() for name, array in saved.items() if name[:7] == "weight/"
}
layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True)

x = weights["embed.weight"][saved["input/0"]] + weights["embed.position"]
mask = torch.nn.Transformer.generate_square_subsequent_mask(x.shape[1], dtype=torch.float64)
for name in sorted({name.split(".")[0] for name in weights if name.startswith("block")}):
    values = {
        theirs + kind: weights[f"{name}.{ours}.{kind}"]
        for ours, theirs in block.items()
        for kind in ("weight", "bias")
    }
    x = torch.func.functional_call(layer, values, (x, mask), strict=True)
x = torch.nn.functional.layer_norm(x, [width], weights["norm.weight"], weights["norm.bias"])
logits = x @ weights["head.weight"].T + weights["head.bias"]
torch.nn.functional.cross_entropy(logits.flatten(0, 1), saved["target/0"].flatten()).backward()
np.savez(sys.argv[2], **{name: weight.grad.numpy() for name, weight in weights.items()})
