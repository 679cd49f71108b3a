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

SUCCEEDS(ncclCommRegister);
SUCCEEDS(ncclCommDeregister);
