#include "instrumented_trainer/distributed/nccl.hpp"

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

namespace ampscope::trainer {

std::string gpu_identity(int device) {
  const auto& uuid = at::cuda::getDeviceProperties(static_cast<c10::DeviceIndex>(device))->uuid;
  return {std::begin(uuid.bytes), std::end(uuid.bytes)};
}

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                                    int size, const std::string& name,
                                                    std::chrono::milliseconds timeout) {
  auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  options->group_name = name;
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, std::move(options));
}

}  // namespace ampscope::trainer
