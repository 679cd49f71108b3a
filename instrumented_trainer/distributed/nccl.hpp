// All that needs CUDA's own headers. It is built only when PyTorch has NCCL.
#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <string>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace ampscope::trainer {

/// The same text in every process that uses this GPU, whatever CUDA_VISIBLE_DEVICES says.
std::string gpu_identity(int device);

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                                    int size, int device, const std::string& name,
                                                    std::chrono::milliseconds timeout);

}  // namespace ampscope::trainer
