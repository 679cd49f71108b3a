"""The frameworks themselves accept the flags and arguments that advice prints."""

import json
import re

from support import TEST_PROGRAMS, TORCH_PYTHON, run

TORCHTITAN = """
import sys
from torchtitan.config import ConfigManager
for line in sys.argv[1:]:
    ConfigManager().parse_args(line.split())
"""
MEGATRON_CORE = """
import inspect, sys
from megatron.core import dist_checkpointing
from megatron.core.distributed import DistributedDataParallelConfig
for line in sys.argv[1:]:
    function, arguments = line[:-1].split("(")
    inspect.signature(eval(function)).bind_partial(**eval(f"dict({arguments})"))
"""


def codes_for(framework):
    lines = map(json.loads, run(TEST_PROGRAMS / "advice_lines").stdout.splitlines())
    own = {line["code"] for line in lines if line["framework"] == framework}
    # DeepSpeed's settings are for a job that uses it.
    return sorted(code for code in own if not code.startswith('"'))


def test_torchtitan_parses_its_flags():
    # A flag that is named without its value takes a number.
    codes = [re.sub(r"(--\S+)(?= --|$)", r"\1 2", code) for code in codes_for("torchtitan")]
    assert len(codes) == 10
    run(TORCH_PYTHON, "-c", TORCHTITAN, *codes)


def test_megatron_core_has_its_arguments():
    codes = codes_for("megatron_core")
    assert len(codes) == 3
    run(TORCH_PYTHON, "-c", MEGATRON_CORE, *codes)
