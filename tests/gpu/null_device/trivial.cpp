// Entry points whose arguments do not matter. No header is included, so that they need no signatures.
namespace {

constexpr int kNotSupported = 801;

/// A handle has room for the stream that math.cpp keeps in it.
int create(void** handle) {
  *handle = static_cast<void*>(new void*());
  return 0;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE(signature, result)             \
  extern "C" int signature { return result; } \
  static_assert(true)
// NOLINTEND(bugprone-macro-parentheses)
#define SUCCEEDS(name) DEFINE(name(), 0)
#define UNSUPPORTED(name) DEFINE(name(), kNotSupported)
#define CREATES(name) DEFINE(name(void** handle), create(handle))

// NOLINTBEGIN(bugprone-reserved-identifier)
SUCCEEDS(__cudaRegisterFatBinaryEnd);
SUCCEEDS(__cudaRegisterVar);
SUCCEEDS(__cudaUnregisterFatBinary);
// NOLINTEND(bugprone-reserved-identifier)
SUCCEEDS(cudaStreamDestroy);
SUCCEEDS(cudaFuncSetAttribute);
SUCCEEDS(cudaGraphDestroy);
SUCCEEDS(cudaGraphExecDestroy);

// libcaffe2_nvrtc.so does not load without all of these.
CREATES(cuModuleLoadData);
CREATES(cuDevicePrimaryCtxRetain);
SUCCEEDS(cuCtxSetCurrent);
SUCCEEDS(cuModuleUnload);
SUCCEEDS(cuFuncSetAttribute);
SUCCEEDS(cuFuncSetCacheConfig);
UNSUPPORTED(cuFuncGetAttribute);
UNSUPPORTED(cuLaunchCooperativeKernel);
UNSUPPORTED(cuLinkAddData_v2);
UNSUPPORTED(cuLinkComplete);
UNSUPPORTED(cuLinkCreate_v2);
UNSUPPORTED(cuModuleLoad);
UNSUPPORTED(cuModuleLoadDataEx);
UNSUPPORTED(cuOccupancyMaxActiveBlocksPerMultiprocessor);
UNSUPPORTED(cuPointerGetAttribute);
UNSUPPORTED(cuTensorMapEncodeTiled);

// The real NVRTC compiles operators such as erfinv on first use. It calls this without looking whether it is
// there.
UNSUPPORTED(cuGetExportTable);

CREATES(cublasCreate_v2);
CREATES(cublasLtMatmulDescCreate);
CREATES(cublasLtMatmulPreferenceCreate);
CREATES(cublasLtMatrixLayoutCreate);
SUCCEEDS(cublasDestroy_v2);
SUCCEEDS(cublasSetMathMode);
SUCCEEDS(cublasGetMathMode);
SUCCEEDS(cublasSetPointerMode_v2);
SUCCEEDS(cublasGetPointerMode_v2);
SUCCEEDS(cublasSetWorkspace_v2);
SUCCEEDS(cublasLtMatmulDescDestroy);
SUCCEEDS(cublasLtMatmulDescSetAttribute);
SUCCEEDS(cublasLtMatmulPreferenceDestroy);
SUCCEEDS(cublasLtMatmulPreferenceSetAttribute);
SUCCEEDS(cublasLtMatrixLayoutDestroy);
SUCCEEDS(cublasLtMatrixLayoutSetAttribute);

CREATES(cudnnCreate);
CREATES(cudnnCreateTensorDescriptor);
CREATES(cudnnCreateFilterDescriptor);
CREATES(cudnnCreateConvolutionDescriptor);
SUCCEEDS(cudnnDestroyTensorDescriptor);
SUCCEEDS(cudnnDestroyFilterDescriptor);
SUCCEEDS(cudnnDestroyConvolutionDescriptor);
SUCCEEDS(cudnnSetTensorNdDescriptor);
SUCCEEDS(cudnnSetFilterNdDescriptor);
SUCCEEDS(cudnnSetConvolutionNdDescriptor);
SUCCEEDS(cudnnSetConvolutionGroupCount);
SUCCEEDS(cudnnSetConvolutionMathType);

// A job may ask for cuDNN's attention before any other, and the null device has none. This is PyTorch's own
// sdp::can_use_cudnn_attention(), whose refusal sends such a job on to its next choice.
bool can_use_cudnn_attention() asm("_ZN3sdp23can_use_cudnn_attentionERKNS_10sdp_paramsEb");
bool can_use_cudnn_attention() { return false; }

SUCCEEDS(ncclCommRegister);
SUCCEEDS(ncclCommDeregister);
