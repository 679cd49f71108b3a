#pragma once

#include <cstddef>

namespace ampscope::shim {

enum class FloatType { fp16, bf16, fp32, fp64 };

/// The least and the greatest of zero and the elements. Both are NaN if any element is.
struct Bounds {
  double least = 0;
  double greatest = 0;
};

Bounds bounds_of(const void* elements, std::size_t count, FloatType type);

}  // namespace ampscope::shim
