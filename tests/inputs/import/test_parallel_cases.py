"""Traces of sharded and model-parallel jobs whose right answers are known."""

import pytest
from support import TRACES, report

MIB, MS = 1 << 20, 1_000_000


def report_on(folder):
    path = TRACES.parent / folder
    if not path.is_dir():
        pytest.skip(f"{path} is absent")
    result = report(path)
    result["by_purpose"] = {row["purpose"]: row for row in result["communication"]}
    result["by_id"] = {finding["id"]: finding for finding in reversed(result["findings"])}
    return result


def test_tensor_parallel():
    result = report_on("cases/tensor-parallel")
    assert result["layout"] == "data 2 x tensor 2"
    assert [(group["role"], group["ranks"]) for group in result["groups"]] == [
        ("data", [0, 2]),
        ("data", [1, 3]),
        ("tensor", [0, 1]),
        ("tensor", [2, 3]),
    ]
    gradients, activations = result["by_purpose"]["gradients"], result["by_purpose"]["activations"]
    assert (gradients["count"], gradients["bytes"], activations["count"]) == (1, 128 * MIB, 24)
    assert "no bucket size" in result["by_id"]["exposed_comm"]["advice"]


def test_fsdp_without_overlap():
    result = report_on("cases/fsdp-no-overlap")
    assert result["layout"] == "FSDP 4"
    assert sum(row["exposed_ns"] for row in result["communication"]) == pytest.approx(96 * MS, rel=0.01)
    assert list(result["by_id"]) == ["exposed_comm"] and "FSDP" in result["findings"][0]["advice"]


def test_a_balanced_pipeline():
    result = report_on("cases/pipeline-named")
    assert (result["layout"], result["pipeline"]["chunks"]) == ("pipeline 4", 4)
    assert result["pipeline"]["bubble_share"] == pytest.approx(0.43, abs=0.01)
    assert all(stage["transfer_ns"] < 2 * MS for stage in result["pipeline"]["stages"])
    assert list(result["by_id"]) == ["pipeline_bubble"]


def test_a_heavy_last_stage_with_no_metadata():
    result = report_on("cases/pipeline-heavy-last")
    assert result["by_id"].keys() == {"unbalanced_stages", "pipeline_bubble"}
    assert result["by_id"]["unbalanced_stages"]["rank"] == 3


def test_uneven_experts():
    result = report_on("cases/expert-parallel")
    late = result["findings"][0]
    assert (late["rank"], late["cause"]) == (2, "expert_load")
    assert late["cost_ns"] == pytest.approx(32 * MS, rel=0.05)
    assert "collective_mismatch" not in result["by_id"]


def test_megatron_over_eight_gpus():
    result = report_on("traces/kineto/megatron-tp8")
    activations = result["by_purpose"]["activations"]
    assert (result["layout"], activations["count"]) == ("tensor 8", 84)
    assert activations["transfer_ns"] == pytest.approx(50.1 * MS, abs=0.05 * MS)
    late = [(each["rank"], each["severity"]) for each in result["findings"] if each["id"] == "straggler"]
    assert late == [(0, "warning"), (6, "warning")]


def test_a_sharded_optimizer_with_one_slow_host():
    result = report_on("traces/kineto/h100-8-ranks-sharded")
    assert result["layout"] == "sharded 8" and result["by_purpose"].keys() == {"gradients", "parameters"}
    [late] = [each for each in result["findings"] if each["id"] == "straggler"]
    assert (late["rank"], late["cause"]) == (1, "host") and "8.62 ms" in late["message"]
