"""Ranks, steps, kernel names and the timeline, on small traces in each format."""

import gzip
import json
import random
import re
import resource
from collections import defaultdict

import pytest
from support import ampscope, quality, report
from support.foreign import (
    GEMM,
    MIB,
    host,
    imported,
    kernel,
    kineto,
    lane_figures,
    nsys_tables,
    nvprof_tables,
    training,
    training_figures,
    write_database,
)


def steps(result):
    return [(step["step"], step["duration_ns"]) for step in result["steps"]]


def sizes(result):
    return [
        (row["op"], row["bytes"], row["ranks"], row["count"], row["transfer_ns"])
        for row in result["bandwidth"]
    ]


def test_the_categories_of_2021(save):
    text = kineto(training()).decode()
    for new, old in [
        ("cpu_op", "Operator"),
        ("user_annotation", "Operator"),
        ("cuda_runtime", "Runtime"),
        ("kernel", "Kernel"),
    ]:
        text = text.replace(f'"cat": "{new}"', f'"cat": "{old}"')
    text = re.sub(r'"tid": (7|20),', r'"tid": "stream \1",', text).replace('"tid": 100', '"tid": "100"')
    expected = report(save(kineto(training())))
    assert report(save(text)) == expected
    assert lane_figures(expected) == [training_figures()]
    assert sizes(expected) == [("allreduce", MIB, 2, 3, 300_000)]


def test_a_bucket_that_gloo_starts_after_backward_is_still_a_bucket(save):
    events = []
    for at in (1000, 2000, 3000):
        events += [
            host(f"ProfilerStep#{at // 1000}", at, 1000),
            host("autograd::engine::evaluate_function: MmBackward0", at, 400, "cpu_op"),
        ]
        # Two buckets, the map of unused parameters, and then the loss.
        for request, start, dtype in (
            (100, 110, "float"),
            (380, 500, "float"),
            (390, 600, "int"),
            (700, 710, "float"),
        ):
            shapes = {"Input Dims": [[8]], "Input type": [dtype]}
            events += [
                host("c10d::allreduce_", at + request, 5, "cpu_op"),
                {**host("gloo:all_reduce", at + start, 100, **shapes), "tid": 101},
            ]
    assert [each["launched_ns"] for each in report(save(kineto(events)))["buckets"]] == [100_000, 380_000]


def test_a_serialiser_that_sorts_keys_changes_nothing(save):
    expected = report(save(kineto(training())))
    assert (
        report(save(json.dumps(json.loads(kineto(training())), sort_keys=True, separators=(",", ":"))))
        == expected
    )


def test_epoch_times_keep_their_nanoseconds(save):
    text = kineto([kernel(GEMM, "A", 0.002), kernel("ncclKernel", "B", 0.002, stream=8)]).decode()
    text = text.replace('"A"', "1712195495519689.047").replace('"B"', "1712195495519689.048")
    assert lane_figures(report(save(text))) == [(2, 2, 2, 1)]


@pytest.mark.parametrize(
    ("name", "stated", "expected"),
    [
        ("rank3.json", 5, (5, "metadata")),
        ("trace_rank-3.json", None, (3, "file_name")),
        ("rank_3/trace.json", None, (3, "file_name")),
        ("host_4242.1700.pt.trace.json", None, (0, "order")),
    ],
)
def test_where_the_rank_comes_from(save, name, stated, expected):
    [rank] = report(save(kineto(training(), stated, 8), name))["ranks"]
    assert (rank["rank"], rank["rank_source"]) == expected


@pytest.mark.parametrize(
    ("marker", "flags", "source", "first"),
    [
        ("ProfilerStep#1{}", [], "profiler_steps", 10),
        ("batch 2{} of 99", ["--step-range", r"batch (\d+)"], "step_range", 20),
        ("train", ["--step-range", "^train$"], "step_range", 0),
        (None, [], "optimizer_ranges", 0),
    ],
)
def test_where_steps_come_from(save, tmp_path, marker, flags, source, first):
    path = save(kineto(training(marker=marker)))
    result = report(path, *flags)
    assert result["step_source"] == source
    assert steps(result) == [(first, 700_000 if marker else 695_000), (first + 1, 10**6), (first + 2, 10**6)]
    assert {step["outcome"] for step in result["steps"]} == {"applied"}
    ampscope("import", path, "-o", tmp_path / "run.db", *flags)
    assert report(tmp_path / "run.db", *flags) == result


def test_patterns_that_are_wrong(save):
    path = save(kineto(training()))
    assert quality(report(path, "--step-range", "absent"))["step_range_unmatched"] == 1
    for flag in ("--step-range", "--comm-kernel"):
        assert "not a regular expression" in ampscope("report", path, flag, "(", expect=2).stderr


def test_unknown_communication_gets_a_warning_until_it_is_named(save):
    paths = [save(kineto(training(comm="ring_exchange"), rank, 2), f"{rank}.json") for rank in range(2)]
    assert "no_communication" in [finding["id"] for finding in report(*paths)["findings"]]
    result = report("--comm-kernel", "other", "--comm-kernel", "^ring_", *paths)
    assert lane_figures(result) == [training_figures()] * 2
    assert "no_communication" not in quality(result)


KERNELS = {
    "comm": [
        "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclWorkElem)",
        "ncclSymkDevKernel_AllReduce_AGxLL_R_sum_bf16(ncclSymkDevWorkArgs4K)",
        "void rccl_main_kernel<1, false>(ncclDevComm*)",
        "mscclKernel_Sum_half_LL(ncclDevComm*)",
        "void (anonymous namespace)::two_shot_all_reduce_kernel<c10::BFloat16, 16, 8>(c10::BFloat16**)",
        "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)",
        "c10d::symmetric_memory::barrier_kernel(unsigned int**)",
        "void vllm::cross_device_reduce_1stage<__half, 8>(vllm::RankData*)",
        "void tensorrt_llm::kernels::oneShotAllReduceKernel<__half, 4>(AllReduceParams)",
    ],
    "other": [
        "small_reduce_kernel(float*)",
        "AsyncCloneKernel(float*)",
        "triton_poi_fused_all_reduce_add_0",
        "void at::native::reduce_kernel<512, 1, AllReduceOp<bool> >(AllReduceOp<bool>)",
        "void fbgemm_gpu::permute_2D_data_kernel<true, int, int, float>(int)",
        "void cudnn::ops::nchwToNhwcKernel<__half, __half, float>(int)",
    ],
    "reduced": [
        GEMM,
        "nvjet_sm100_qqtst_128x256_128x6_2x1_2cta_v_bz_TNT",
        "nvjet_hsh_256x128_64x4_1x2_h_bz_coopA_TNT",
        "Cijk_Alik_Bljk_BBS_BH_MT128x128x64",
        "void cutlass::Kernel2<cutlass_80_wmma_tensorop_bf16_s161616gemm_bf16_32x32_64x1_tn_align8>(Params)",
        "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, __half, __half, float>(int)",
    ],
    "tf32": [
        "sm80_xmma_gemm_f32f32_tf32f32_f32_nn_n",
        "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_32x4_nn_align4>(Params)",
    ],
    "full": [
        "volta_sgemm_128x64_nn",
        "Cijk_Alik_Bljk_SB_Bias_AS",
        "void gemv2T_kernel_val<int, int, float, float, float>(float)",
    ],
}


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, names in KERNELS.items() for name in names]
)
def test_kernel_names(save, kind, name):
    result = report(save(kineto([kernel(name, 10, 1)])))
    times = {"comm": result["lanes"][0]["comm_ns"], **result["matrix_ns"]}
    assert [key for key, time in times.items() if time] == ([] if kind == "other" else [kind])


def test_one_of_two_optimizers_skips(save):
    events = []
    for step, called in enumerate([(True, True), (True, False), (False, False)]):
        at = 1000 * step
        for offset, runs in zip((100, 400), called):
            events += [host("aten::_amp_foreach_non_finite_check_and_unscale_", at + offset, 10, "cpu_op")]
            events += [host("aten::item", at + offset + 20, 10, "cpu_op")]
            events += [host("Optimizer.step#Adam.step", at + offset + 40, 100)] * runs
        events += [host("aten::_amp_update_scale_", at + 900, 10, "cpu_op")]
    result = report(save(kineto(events)))
    assert [step["outcome"] for step in result["steps"]] == ["applied", "skipped", "skipped"]


@pytest.mark.parametrize("origin", [0, 1_700_000_000 * 10**9], ids=["relative", "absolute"])
def test_nsys_with_two_processes_and_payloads(tmp_path, origin):
    result = report(write_database(tmp_path / "run.sqlite", nsys_tables(origin=origin)))
    assert lane_figures(result) == [training_figures()] * 2
    assert sizes(result) == [("allreduce", MIB, 2, 3, 300_000)]
    assert steps(result) == [(0, 700_000), (1, 10**6), (2, 10**6)] * 2


@pytest.mark.parametrize("missing", nsys_tables(), ids=lambda table: table.split("(")[0])
def test_any_nsys_table_may_be_missing(tmp_path, missing):
    tables = {table: rows for table, rows in nsys_tables().items() if table != missing}
    result = report(write_database(tmp_path / "run.sqlite", tables))
    if missing.startswith("StringIds"):
        assert "kernels_without_name" in quality(result)
    else:
        assert lane_figures(result) == ([] if "KERNEL" in missing else [training_figures()] * 2)


def test_a_data_loaders_ranges_do_not_cost_an_nsys_file_its_rank(tmp_path):
    tables = nsys_tables(pids=[10])
    next(rows for table, rows in tables.items() if "NVTX_EVENTS" in table).append(
        (5, 9, 59, "decode", 99 << 24, 0, None)
    )
    result = report(write_database(tmp_path / "rank3.sqlite", tables))
    assert [rank["rank"] for rank in result["ranks"]] == [3]


def test_nvprof(tmp_path):
    result = report(write_database(tmp_path / "run.nvvp", nvprof_tables()), "--step-range", "iteration")
    assert lane_figures(result) == [training_figures()]
    assert steps(result) == [(0, 700_000), (1, 10**6), (2, 10**6)]
    assert result["top_kernels"][0]["name"] == "volta_sgemm1(float*)"


def test_the_timeline_holds_every_rank_and_is_well_nested(save, tmp_path):
    straddling = [host('a "quoted" <b>', 1500, 1000), kernel("side by side", 1300, 300)]
    paths = [save(kineto(training() + straddling, rank, 2), f"{rank}.json") for rank in range(2)]
    ampscope("export", *paths, "-o", tmp_path / "out.json.gz")
    events = json.loads(gzip.decompress((tmp_path / "out.json.gz").read_bytes()))["traceEvents"]
    assert {each["args"]["name"] for each in events if each["name"] == "process_name"} == {"rank 0", "rank 1"}
    rows = defaultdict(list)
    for each in events:
        if each["ph"] == "X":
            rows[each["pid"], each["tid"]].append((each["ts"], each["ts"] + each["dur"]))
    # Beside the trace's own events, each rank has three steps and three collectives.
    assert sum(map(len, rows.values())) == 2 * (len(training()) + 2 + 6)
    for row in rows.values():
        assert not [(a, b) for a in row for b in row if a[0] < b[0] < a[1] < b[1]]
    flows = [sorted(each["id"] for each in events if each["ph"] == phase) for phase in "sf"]
    assert flows[0] == flows[1] == list(range(1, 13))
    assert "ampscope export" in ampscope("report", tmp_path / "out.json.gz", expect=2).stderr


def test_each_of_many_interleaved_nsys_processes_gets_its_own_rows(tmp_path):
    tables = nsys_tables(pids=range(10, 110))
    for name, rows in tables.items():
        if name.startswith("CUPTI"):
            random.Random(1).shuffle(rows)
    path = write_database(tmp_path / "many.sqlite", tables)
    query = "SELECT pid, count(*), min(k.device), max(k.device) FROM kernel_records k JOIN processes p"
    assert imported(path, query + " ON p.id = process_id GROUP BY pid") == [
        (10 + device, 6, device, device) for device in range(100)
    ]


def test_a_folder_of_more_databases_than_descriptors(tmp_path):
    (tmp_path / "run").mkdir()
    for rank in range(20):
        write_database(tmp_path / f"run/rank{rank}.sqlite", nsys_tables(pids=[10]))
    for rank in range(20, 40):
        (tmp_path / "trace").write_bytes(kineto(training(), rank))
        ampscope("import", tmp_path / "trace", "-o", tmp_path / f"run/{rank}.db")

    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (22, 22))

    result = ampscope("report", "--format", "json", tmp_path / "run", preexec_fn=few_descriptors)
    assert [rank["rank"] for rank in json.loads(result.stdout)["ranks"]] == list(range(40))
