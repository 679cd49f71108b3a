"""reference_vision.py FOLDER: for each NAME.npz there, what PyTorch makes of it, in NAME-expected.npz.

For a torchvision model that is its gradients and buffers, and for an optimizer the small CNN's weights.
"""

import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn

OPTIMIZERS = {
    "adam": lambda weights: torch.optim.Adam(weights, lr=0.01),
    "lbfgs": lambda weights: torch.optim.LBFGS(weights, lr=0.2, max_iter=6, history_size=3),
}


def small_cnn():
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 10, 5),
            pool1=nn.Sequential(nn.MaxPool2d(2), nn.ReLU()),
            conv2=nn.Conv2d(10, 20, 5),
            pool2=nn.Sequential(nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
            fc1=nn.Linear(320, 50),
            relu=nn.ReLU(),
            fc2=nn.Linear(50, 10),
        )
    )


def expected_for(name, saved):
    model = small_cnn() if name in OPTIMIZERS else torchvision.models.get_model(name)
    for key, weight in model.named_parameters():
        assert weight.shape == saved[f"weight/{key}"].shape, key
        weight.data = saved[f"weight/{key}"]

    def closure(batch):
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(saved[f"input/{batch}"]), saved[f"target/{batch}"])
        loss.backward()
        return loss

    if name in OPTIMIZERS:
        optimizer = OPTIMIZERS[name](model.parameters())
        for batch in range(sum(key.startswith("input/") for key in saved)):
            optimizer.step(lambda batch=batch: closure(batch))
        return {f"weight/{key}": weight.detach() for key, weight in model.named_parameters()}
    closure(0)
    buffers = {f"buffer/{key}": buffer for key, buffer in model.named_buffers() if "running" in key}
    return buffers | {f"gradient/{key}": weight.grad for key, weight in model.named_parameters()}


# As in the trainer's runs: a deep network on a tiny batch magnifies any other order of a sum.
torch.set_num_threads(1)
for path in sorted(Path(sys.argv[1]).glob("*.npz")):
    tensors = {key: torch.from_numpy(array) for key, array in np.load(path).items()}
    np.savez(path.with_name(f"{path.stem}-expected.npz"), **expected_for(path.stem, tensors))
