"""Says how each target of the hook's table looks from the job: table.py TARGETS

TARGETS is a JSON file of [module, path]. Under `record` this writes it first. It prints what it saw as JSON.
"""

import importlib
import inspect
import json
import os
import pickle
import re
import sys
import warnings

import torch
from torch._dynamo import trace_rules

warnings.simplefilter("ignore")
os.environ["DS_ACCELERATOR"] = "cpu"


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except Exception as error:
        return f"raises {type(error).__name__}"


def pickled(function):
    return pickle.loads(data := pickle.dumps(function)) is function and b"ampscope" not in data


def scripted(function):
    operator = torch.jit._builtins._find_builtin(function)
    return operator or str(torch.jit.script(function).schema)


def looks_of(function):
    return {
        "kind": callable(function) and not inspect.isclass(function),
        "name": getattr(function, "__name__", None),
        "documentation": re.sub("0x[0-9a-f]+", "", function.__doc__ or ""),
        "pickle": outcome(pickled, function),
        "signature": outcome(lambda: list(inspect.signature(function).parameters)),
        "arguments": outcome(lambda: inspect.getfullargspec(function).args)
        if inspect.isfunction(inspect.unwrap(function))
        else None,
        "source": outcome(lambda: len(inspect.getsource(function))),
    }


def compilers_on(function, is_method):
    """Only functions that are written in Python have a source to compile."""
    if not inspect.isfunction(inspect.unwrap(function)):
        return {}
    return {
        "script": None if is_method or not hasattr(torch.jit, "script") else outcome(scripted, function),
        "dynamo": [outcome(trace_rules.check, function, inlined) for inlined in (False, True)],
        "dynamo_rule": outcome(lambda: trace_rules.lookup(function).__name__),
    }


def main():
    if "ampscope._targets" in sys.modules:
        targets = sys.modules["ampscope._targets"].all_targets()
        with open(sys.argv[1], "w") as file:
            json.dump([[target.module, target.path] for target in targets], file)
    seen = {}
    with open(sys.argv[1]) as file:
        for module, path in json.load(file):
            try:
                function = importlib.import_module(module)
                for name in path.split("."):
                    function = getattr(function, name)
            except (ImportError, AttributeError):
                continue
            seen[f"{module}.{path}"] = looks_of(function) | compilers_on(function, "." in path)
    print("\n" + json.dumps(seen))


main()
