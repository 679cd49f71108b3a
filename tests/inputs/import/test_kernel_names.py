"""What a kernel's name means. The names are those in each library's source."""

import pytest
from support import quality, report
from support.foreign import ALLREDUCE, GEMM, MIB, host, kernel, kineto, training


@pytest.mark.parametrize(
    ("name", "is_comm"),
    [
        ("void dpsk::ep::internode::dispatch<false, 8, true, 8>(int4*, float*)", True),
        ("void deep_ep::legacy::intranode::combine<__nv_bfloat16, 8, 768>(int4*)", True),
        ("void deep_ep::internode_ll::dispatch<true, false, 7168>(void*)", True),
        ("void deep_ep::elastic::hybrid_dispatch_impl<8, 2>(void*)", True),
        ("void hybrid_ep::combine_kernel<4, 8>(hybrid_ep::combine_kernel_param_t)", True),
        ("c10d::nvshmem_extension::allToAllV(void*, void*, long*, unsigned long, int)", True),
        ("c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)", True),
        ("void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)", False),
        ("void deep_ep::elastic::dispatch_copy_epilogue_impl<8>(void*)", False),
    ],
)
def test_the_kernels_that_move_tokens_between_gpus_are_communication(save, name, is_comm):
    [lane] = report(save(kineto(training(comm=name))))["lanes"]
    assert lane["comm_ns"] == (900_000 if is_comm else 0)


def test_a_product_in_fp16_that_sums_in_fp32_is_in_reduced_precision(save):
    name = "void xmma_cudnn::gemm::kernel<implicit_gemm::fprop::Kernel_traits<Ampere_hmma_fp32_traits>>"
    events = [{**each, "name": name} if each["name"] == GEMM else each for each in training()]
    assert report(save(kineto(events)))["reduced_precision_share"] == 1


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("void userbuffers_fp16_sum_inplace_gpu_rw<8>(int, int, void**)", "allreduce"),
        ("void userbuffers_fp16_sum_inplace_gpu_mc_ag<8>(int, int, uint4*)", "allgather"),
        (
            "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop_atomic_fp8<8, __nv_fp8_e4m3>(int)",
            "reducescatter",
        ),
        ("kuserbuffers_pushsend(int*, int*, int4*, int4*, int)", "unknown"),
        ("kuserbuffers_pushrecv(int, int, int, int, int*, int*)", "unknown"),
    ],
)
def test_transformer_engines_own_collectives_are_no_messages_of_a_pipeline(save, name, op):
    result = report(save(kineto(training(comm=name))))
    assert result["lanes"][0]["comm_ns"] == 900_000
    assert [row["op"] for row in result["bandwidth"]] == [op]


def test_a_gather_that_rccl_runs_on_dma_engines_is_one_collective_with_its_time(save):
    sizes = {"In msg nelems": MIB // 4, "Out msg nelems": MIB, "Group size": 4, "dtype": "Byte"}
    label = {"Collective name": "_allgather_base", **sizes}
    events = [each for each in training() if each["name"] != ALLREDUCE]
    for step in range(3):
        at = 1000 * (step + 1)
        events += [host("record_param_comms", at + 40, 50, "cpu_op", **label)]
        for index, name in enumerate(["batchMemOp", "copyBufferBatch", None, "copyBuffer", "batchMemOp"]):
            link, start = 100 + 10 * step + index, at + 500 + 40 * index
            work = kernel(f"__amd_rocclr_{name}", start, 40, stream=20, correlation=link, **label)
            if name is None:
                work = {**kernel("Memcpy DtoD", start, 40, stream=20, correlation=link), "cat": "gpu_memcpy"}
            events += [host("hipLaunch", at + 45 + 5 * index, 2, "cuda_runtime", correlation=link), work]
    result = report(save(kineto(events)))
    [row] = result["bandwidth"]
    assert (row["op"], row["bytes"], row["count"]) == ("allgather", MIB, 3)
    assert (result["lanes"][0]["compute_ns"], result["lanes"][0]["comm_ns"]) == (1_200_000, 600_000)
    assert "collectives_without_kernel" not in quality(result)
