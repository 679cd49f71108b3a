"""Prints, for tensors of every type and layout, the hook's native bounds beside PyTorch's."""

import json
import math

import torch
from ampscope._extremes import on_host

PLANTED = (0.0, 6e4, -6e4, 1e-7, math.inf, -math.inf, math.nan)
DENSE = {
    "contiguous": lambda base: base,
    "permuted": lambda base: base.permute(2, 0, 1),
    "inner rows": lambda base: base[1:3],
    "one element": lambda base: base[2, 3, 4],
    "weight": torch.nn.Parameter,
}


class Subclass(torch.Tensor):
    pass


def freed_view():
    base = torch.ones(64)
    view = base[8:]
    base.untyped_storage().resize_(0)
    return view


def compared(dtype, layout, value):
    tensor = DENSE[layout](torch.randn(5, 7, 11).to(dtype))
    with torch.no_grad():
        tensor[tuple(int(torch.randint(size, ())) for size in tensor.shape)] = value
    truth = torch.cat([tensor.detach().flatten().double(), torch.zeros(1)]).aminmax()
    return [f"{dtype}, {layout}, {value}", on_host(tensor), [each.item() for each in truth]]


def refused():
    inside_vmap = []
    torch.func.vmap(lambda row: inside_vmap.append(on_host(row)) or row)(torch.ones(2, 3))
    tensors = {
        "every other element": torch.ones(8)[::2],
        "expanded": torch.ones(1).expand(1000),
        "empty": torch.ones(0),
        "integers": torch.ones(3, dtype=torch.int32),
        "sparse": torch.eye(3).to_sparse(),
        "meta": torch.ones(3, device="meta"),
        "subclass": torch.ones(3).as_subclass(Subclass),
        "freed": freed_view(),
    }
    return {"inside vmap": inside_vmap[0], **{name: on_host(each) for name, each in tensors.items()}}


torch.manual_seed(0)
dtypes = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
cases = [compared(dtype, layout, value) for dtype in dtypes for layout in DENSE for value in PLANTED]
print(json.dumps({"compared": cases, "refused": refused()}))
