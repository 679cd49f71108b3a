#include "instrumented_trainer/distributed/nccl.hpp"

#include <ATen/cuda/CUDAContextLight.h>

// PyTorch 2.16 has only the second of its two implementations.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::ProcessGroupNCCL;
constexpr bool kNeedsItsDevice = false;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
constexpr bool kNeedsItsDevice = true;
#endif

namespace ampscope::trainer {

std::string gpu_identity(int device) {
  const auto& uuid = at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(device))->uuid;
  return {std::begin(uuid.bytes), std::end(uuid.bytes)};
}

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                                    int size, int device, const std::string& name,
                                                    std::chrono::milliseconds timeout) {
  auto options = NcclBackend::Options::create();
  options->timeout = timeout;
  options->group_name = name;
  auto backend = c10::make_intrusive<NcclBackend>(store, rank, size, std::move(options));
  if (kNeedsItsDevice)
    backend->setBoundDeviceId(at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(device)));
  return backend;
}

}  // namespace ampscope::trainer
