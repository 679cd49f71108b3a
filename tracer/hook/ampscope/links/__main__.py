"""Times the links between hosts in pairs, and then an allreduce by size.

Start it as you start a training script, under `ampscope record`. Then `ampscope report` names what is slow.
"""

from __future__ import annotations

import argparse


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m ampscope.links", description=__doc__)
    parser.add_argument("--backend", choices=("nccl", "gloo"), help="default: NCCL if there is a GPU")
    parser.add_argument(
        "--all-pairs", action="store_true", help="time every pair, in one round for each host"
    )
    parser.add_argument(
        "--max-mib", type=float, metavar="N", help="the largest message (default: 1024 on a GPU, 64 on a CPU)"
    )
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS", help="default: 300")
    # DeepSpeed's launcher passes this to every script.
    parser.add_argument("--local_rank", "--local-rank", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if not (options.max_mib is None or 0 < options.max_mib <= 1 << 16) or not 0 < options.timeout <= 1e6:
        parser.error("--max-mib must be above 0 and at most 65536, and --timeout above 0")

    # Only now, so that --help needs no PyTorch.
    from . import launch, survey

    device = launch.join(options.backend, options.timeout)
    mebibytes = options.max_mib or (1024 if device.type == "cuda" else 64)
    survey.run(device, int(mebibytes * (1 << 20)), options.all_pairs)
    launch.leave()


if __name__ == "__main__":
    main()
