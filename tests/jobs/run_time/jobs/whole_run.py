"""Runs jobs that pause, slow down or leak, and know nothing of ampscope.

    whole_run.py FOLDER JOB[+OPTION=VALUE]...:RANKS...

Each rank times what was planted with a clock of its own.
"""

import importlib
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "hook" / "jobs"))

import counted
import driven
import graphs
import plants
import scenarios

FRAMEWORKS = {
    "llama": "transformers.models.llama.modeling_llama",
    "hugging_face": "transformers.trainer",
    "lightning": "lightning",
}


def loop_of(label):
    name, *pairs = label.partition(":")[0].split("+")
    options = {
        key: int(value) if value.isdigit() else value for key, value in (pair.split("=") for pair in pairs)
    }
    job = next(getattr(module, name) for module in (plants, driven, counted, graphs) if hasattr(module, name))
    folder = Path(sys.argv[1], f"{label}.files")
    folder.mkdir(exist_ok=True)
    return lambda: job(folder, **options)


if __name__ == "__main__":
    # Once, and not in every rank.
    for word, module in FRAMEWORKS.items():
        if any(word in label for label in sys.argv[2:]):
            importlib.import_module(module)
    scenarios.loop_of = loop_of
    scenarios.main()
