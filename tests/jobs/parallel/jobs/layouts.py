"""Runs sharded and model-parallel jobs that know nothing of ampscope.

    layouts.py FOLDER LAYOUT[+OPTION=VALUE]...:RANKS...

The options are those of workload.Options. If there is a folder FOLDER/traces, each job runs under
torch.profiler and leaves its traces in FOLDER/traces/LABEL.
"""

import importlib
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "hook" / "jobs"))

import advised
import by_hand
import engines
import native
import scenarios
from loops import DEVICE
from workload import Clock, Options


def loop_of(label):
    name, *pairs = label.partition(":")[0].split("+")
    given = {
        key: int(value) if value.isdigit() else value for key, value in (pair.split("=") for pair in pairs)
    }
    traces = Path(sys.argv[1], "traces")
    options = Options(traces / label if traces.exists() else None, **given)
    layout = next(
        getattr(module, name) for module in (native, engines, by_hand, advised) if hasattr(module, name)
    )
    return lambda: layout(Clock(options))


def import_frameworks():
    """Once, and not in every rank."""
    # transformers would import it, which starts CUDA, and then no rank could be forked.
    sys.modules["torchao"] = None
    wanted = " ".join(sys.argv[2:])
    for line in advised.lines():
        if line["on_gpu"] == (DEVICE == "cuda"):
            wanted += f" {line['framework']}"
    if re.search(r"zero\d|deepspeed", wanted):
        engines.import_deepspeed()
    for word, module in (
        (r"\btrainer(:|\+|_)|transformers", "transformers.trainer"),
        ("accelerate", "accelerate"),
        ("lightning", "lightning"),
    ):
        if re.search(word, wanted):
            importlib.import_module(module)


if __name__ == "__main__":
    import_frameworks()
    scenarios.loop_of = loop_of
    scenarios.main()
