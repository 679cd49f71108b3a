// cuBLAS, and cuDNN's version 7 interface. Each routine launches one kernel. A handle points to its stream.
#include <cublasLt.h>
#include <cudnn.h>

#include "device.hpp"

namespace {

cudaError_t run(cudaStream_t stream, const char* name) {
  RUNTIME_CALL(cudaLaunchKernel, v7000);
  return call.enqueue(stream, null_device::kernel(name));
}

template <typename Result>
cudnnStatus_t one_algorithm(int* found, Result* results) {
  *found = 1;
  *results = {.algo = static_cast<decltype(results->algo)>(1), .determinism = CUDNN_DETERMINISTIC};
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

// These name only the arguments that they use, which the libraries' headers would not allow, so they get
// their symbols by an assembler name. Each argument that is skipped is an integer or a pointer.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE(name, parameters, result)        \
  int null_##name parameters asm(#name);        \
  int null_##name parameters { return result; } \
  static_assert(true)
#define SKIP_5 long, long, long, long, long
#define SKIP_6 SKIP_5, long
#define SKIP_8 SKIP_6, long, long
#define SKIP_9 SKIP_8, long
#define SKIP_10 SKIP_5, SKIP_5
#define SKIP_15 SKIP_10, SKIP_5
#define SETS_STREAM(name) \
  DEFINE(name, (cudaStream_t * handle, cudaStream_t stream), null_device::give(handle, stream))
#define LAUNCHES(name) DEFINE(name, (cudaStream_t * handle), run(*handle, "null_" #name))
#define NEEDS_NO_BYTES(name, skipped) \
  DEFINE(name, (SKIP_##skipped, size_t* bytes), null_device::give(bytes, 0))
#define FINDS(name, Result, skipped) \
  DEFINE(name, (SKIP_##skipped, int* found, Result* results), one_algorithm(found, results))
// NOLINTEND(bugprone-macro-parentheses)

SETS_STREAM(cublasSetStream_v2);
LAUNCHES(cublasSgemm_v2);
LAUNCHES(cublasDgemm_v2);
LAUNCHES(cublasSgemmEx);
LAUNCHES(cublasGemmEx);
LAUNCHES(cublasSgemmStridedBatched);
LAUNCHES(cublasDgemmStridedBatched);
LAUNCHES(cublasGemmStridedBatchedEx);
LAUNCHES(cublasSgemv_v2);
LAUNCHES(cublasDgemv_v2);
LAUNCHES(cublasSdot_v2);
LAUNCHES(cublasDdot_v2);
LAUNCHES(cublasDotEx);

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t,
                                              int /*wanted*/, cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  results[0] = {};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

DEFINE(cublasLtMatmul, (SKIP_15, cudaStream_t stream), run(stream, "null_cublasLtMatmul_gemm"));

SETS_STREAM(cudnnSetStream);
LAUNCHES(cudnnConvolutionForward);
LAUNCHES(cudnnConvolutionBackwardData);
LAUNCHES(cudnnConvolutionBackwardFilter);
LAUNCHES(cudnnBatchNormalizationForwardTrainingEx);
LAUNCHES(cudnnBatchNormalizationForwardInference);
LAUNCHES(cudnnBatchNormalizationBackwardEx);
FINDS(cudnnGetConvolutionForwardAlgorithm_v7, cudnnConvolutionFwdAlgoPerf_t, 6);
FINDS(cudnnGetConvolutionBackwardDataAlgorithm_v7, cudnnConvolutionBwdDataAlgoPerf_t, 6);
FINDS(cudnnGetConvolutionBackwardFilterAlgorithm_v7, cudnnConvolutionBwdFilterAlgoPerf_t, 6);
FINDS(cudnnFindConvolutionForwardAlgorithmEx, cudnnConvolutionFwdAlgoPerf_t, 9);
FINDS(cudnnFindConvolutionBackwardDataAlgorithmEx, cudnnConvolutionBwdDataAlgoPerf_t, 9);
FINDS(cudnnFindConvolutionBackwardFilterAlgorithmEx, cudnnConvolutionBwdFilterAlgoPerf_t, 9);
NEEDS_NO_BYTES(cudnnGetConvolutionForwardWorkspaceSize, 6);
NEEDS_NO_BYTES(cudnnGetConvolutionBackwardDataWorkspaceSize, 6);
NEEDS_NO_BYTES(cudnnGetConvolutionBackwardFilterWorkspaceSize, 6);
NEEDS_NO_BYTES(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, 8);
NEEDS_NO_BYTES(cudnnGetBatchNormalizationBackwardExWorkspaceSize, 10);
NEEDS_NO_BYTES(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, 5);
