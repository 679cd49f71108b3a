// libcudart's devices and kernel launches, and the little of libcuda that PyTorch calls.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "capacity.hpp"
#include "device.hpp"

using namespace null_device;

namespace {

struct LaunchConfiguration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local std::vector<LaunchConfiguration> configurations;

/// By the host function that launches the kernel. Other libraries' static constructors fill it.
struct KernelNames : std::unordered_map<const void*, const char*> {};

cudaError_t launch(const Call& call, const void* function, cudaStream_t stream) {
  const auto& names = immortal<KernelNames>();
  const auto found = names.find(function);
  return call.enqueue(stream, kernel(found != names.end() ? found->second : "unregistered_kernel"));
}

/// Those of an H100, so that PyTorch takes the paths that it takes on one.
cudaDeviceProp properties_of(int device) {
  cudaDeviceProp properties{.uuid = {{1, static_cast<char>(device)}},
                            .totalGlobalMem = total_memory(),
                            .sharedMemPerBlock = 48 << 10,
                            .regsPerBlock = 65536,
                            .warpSize = 32,
                            .maxThreadsPerBlock = 1024,
                            .maxThreadsDim = {1024, 1024, 64},
                            .maxGridSize = {0x7fffffff, 65535, 65535},
                            .major = 9,
                            .minor = 0,
                            .multiProcessorCount = 132,
                            .pciBusID = 1 + device,
                            .unifiedAddressing = 1,
                            .l2CacheSize = 50 << 20,
                            .maxThreadsPerMultiProcessor = 2048,
                            .sharedMemPerMultiprocessor = 228 << 10,
                            .regsPerMultiprocessor = 65536,
                            .sharedMemPerBlockOptin = 227 << 10,
                            .maxBlocksPerMultiProcessor = 32};
  std::memcpy(properties.name, kDeviceName, sizeof kDeviceName);
  return properties;
}

CUresult as_driver_result(cudaError_t error) { return static_cast<CUresult>(error); }
CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

extern "C" {

cudaError_t cudaGetDeviceCount(int* devices) { return give(devices, device_count()); }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDART_VERSION); }
cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error(); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) { return give(can, 0); }

cudaError_t cudaGetDevice(int* device) {
  REFUSE_IF_FORKED();
  return give(device, current_device());
}

cudaError_t cudaSetDevice(int device) {
  REFUSE_IF_FORKED();
  if (device < 0 || device >= device_count()) return fail(cudaErrorInvalidDevice, "no such device");
  current_device() = device;
  open_context(device);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return give(properties, properties_of(device));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const cudaDeviceProp properties = properties_of(device);
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return give(value, properties.major);
    case cudaDevAttrMultiProcessorCount:
      return give(value, properties.multiProcessorCount);
    case cudaDevAttrWarpSize:
      return give(value, properties.warpSize);
    case cudaDevAttrMaxThreadsPerBlock:
      return give(value, properties.maxThreadsPerBlock);
    case cudaDevAttrMaxGridDimX:
      return give(value, properties.maxGridSize[0]);
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return give(value, properties.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return give(value, properties.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return give(value, properties.sharedMemPerMultiprocessor);
    default:
      return give(value, 0);
  }
}

cudaError_t cudaProfilerStart() {
  DRIVER_CALL(cuProfilerStart);
  return cudaSuccess;
}

cudaError_t cudaProfilerStop() {
  DRIVER_CALL(cuProfilerStop);
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* function, dim3 /*grid*/, dim3 /*block*/, void** /*arguments*/,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  RUNTIME_CALL(cudaLaunchKernel, v7000);
  return launch(call, function, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** /*arguments*/) {
  RUNTIME_CALL(cudaLaunchKernelExC, v11060);
  return launch(call, function, config->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  *attributes = {.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*function*/,
                                                                   int /*block_size*/,
                                                                   size_t /*shared_bytes*/,
                                                                   unsigned /*flags*/) {
  return give(blocks, 2);
}

// What nvcc's generated code calls, as crt/host_runtime.h declares it.
// NOLINTBEGIN(bugprone-reserved-identifier)
void** __cudaRegisterFatBinary(void* /*binary*/) { return new void*; }

void __cudaRegisterFunction(void** /*binary*/, const char* function, char* /*symbol*/, const char* name) {
  immortal<KernelNames>()[function] = name;
}

cudaError_t __cudaGetKernel(const void** handle, const void* function) { return give(handle, function); }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  const LaunchConfiguration top = configurations.back();
  configurations.pop_back();
  give(grid, top.grid);
  give(block, top.block);
  give(shared_bytes, top.shared_bytes);
  return give(stream, top.stream);
}

cudaError_t __cudaLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared_bytes, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

/// PyTorch insists on finding some of the driver's functions that it never calls.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  void* const own = ::dlsym(RTLD_DEFAULT, name);
  give(function, own != nullptr ? own : reinterpret_cast<void*>(&not_supported));
  return give(result, cudaDriverEntryPointSuccess);
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return as_driver_result(give(version, CUDA_VERSION)); }
CUresult cuDeviceGetCount(int* devices) { return as_driver_result(cudaGetDeviceCount(devices)); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return as_driver_result(give(device, ordinal)); }

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "%s", kDeviceName);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return as_driver_result(cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(attribute), device));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  give(flags, 0);
  return as_driver_result(give(active, has_context(device)));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(std::intptr_t{1} + current_device());
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return as_driver_result(give(text, "not on the null device"));
}

/// A function's handle is its name.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  *function = reinterpret_cast<CUfunction>(::strdup(name));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream stream, void** /*arguments*/, void** /*extra*/) {
  DRIVER_CALL(cuLaunchKernel);
  return as_driver_result(call.enqueue(stream, kernel(reinterpret_cast<const char*>(function))));
}

}  // extern "C"
