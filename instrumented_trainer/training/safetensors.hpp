#pragma once

#include <unistd.h>

#include <bit>
#include <filesystem>
#include <fstream>

#include "instrumented_trainer/setup/text.hpp"
#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

/// Writes floating-point tensors as fp32 and the rest as int64. Names are ours, and need no JSON escapes.
inline void write_safetensors(const std::string& path, std::vector<NamedTensor> tensors) {
  static_assert(std::endian::native == std::endian::little);
  std::vector<std::string> entries;
  std::size_t offset = 0;
  for (auto& [name, tensor] : tensors) {
    const bool real = tensor.is_floating_point();
    tensor = tensor.detach().to(at::kCPU, real ? at::kFloat : at::kLong).contiguous();
    std::vector<std::string> shape;
    for (const std::int64_t size : tensor.sizes()) shape.push_back(std::to_string(size));
    entries.push_back('"' + name + R"(":{"dtype":")" + (real ? "F32" : "I64") + R"(","shape":[)" +
                      join(shape, ',') + R"(],"data_offsets":[)" + std::to_string(offset) + ',' +
                      std::to_string(offset + tensor.nbytes()) + "]}");
    offset += tensor.nbytes();
  }
  std::string header = '{' + join(entries, ',') + '}';
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = header.size();

  const std::string partial = path + ".partial-" + std::to_string(getpid());
  std::ofstream file(partial, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof length) << header;
  for (const auto& [name, tensor] : tensors) {
    file.write(static_cast<const char*>(tensor.const_data_ptr()),
               static_cast<std::streamsize>(tensor.nbytes()));
  }
  file.close();
  if (!file) {
    const int cause = errno;
    unlink(partial.c_str());
    throw std::system_error(cause, std::generic_category(), "cannot write " + path);
  }
  std::filesystem::rename(partial, path);
}

}  // namespace ampscope::trainer
