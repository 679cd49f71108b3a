"""`compare` on real runs of the trainer."""

import json
from statistics import geometric_mean

import pytest
from support import TRAINER, ampscope
from support.trainer import needs_trainer

pytestmark = [pytest.mark.alone, needs_trainer]


def test_the_trainers_sweeps_are_compared_size_by_size(tmp_path):
    runs = [tmp_path / f"{largest}.db" for largest in ("4KiB", "8KiB")]
    for run in runs:
        sweep = f"--nproc 2 --mode allreduce_sweep --steps 6 --min-size 1KiB --max-size {run.stem}"
        ampscope("record", "-o", run, "--", TRAINER, *sweep.split())
    result = json.loads(ampscope("compare", "--format", "json", *runs).stdout)
    sizes = result["by_size"]
    assert [(row["bytes"], row["ranks"]) for row in sizes] == [(1024, 2), (2048, 2), (4096, 2), (8192, 2)]
    assert (sizes[-1]["transfer_ns"][0], sizes[-1]["best"]) == (None, None)
    times = [row["transfer_ns"] for row in sizes[:-1]]
    assert [row["best_index"] for row in sizes[:-1]] == [pair.index(min(pair)) for pair in times]
    ratio = geometric_mean(second / first for first, second in times)
    assert result["runs"][1]["cost_ratio"] == pytest.approx(ratio, rel=0.001)
    assert result["runs"][1]["cost_ratio_interval"] is not None
