// NCCL's types of element, and its reductions over them.
#pragma once

#include <nccl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string>

namespace null_device::nccl {

struct Bfloat16 {
  Bfloat16() = default;
  explicit Bfloat16(float value) : bits(std::bit_cast<std::uint32_t>(value) >> 16) {}
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits = 0;
};

template <typename Value>
Value combined(ncclRedOp_t op, Value left, Value right) {
  if (op == ncclMax) return std::max(left, right);
  if (op == ncclMin) return std::min(left, right);
  return static_cast<Value>(op == ncclProd ? left * right : left + right);
}

/// Reduces `count` elements of each rank's data, from element `first` on.
template <typename Stored, typename Value = Stored>
void reduce_as(std::span<const std::string> ranks, std::size_t first, std::size_t count, ncclRedOp_t op,
               char* target) {
  for (std::size_t index = 0; index < count; ++index) {
    const auto element_of = [&](const std::string& data) {
      return static_cast<Value>(reinterpret_cast<const Stored*>(data.data())[first + index]);
    };
    Value total = element_of(ranks.front());
    for (const std::string& data : ranks.subspan(1)) total = combined(op, total, element_of(data));
    if (op == ncclAvg) total /= static_cast<Value>(ranks.size());
    reinterpret_cast<Stored*>(target)[index] = static_cast<Stored>(total);
  }
}

struct ElementType {
  const char* name;
  std::size_t bytes;
  decltype(&reduce_as<float>) reduce;
};

inline const ElementType& element_type(ncclDataType_t type) {
  // NCCL's source has no name for ncclUint8.
  static constexpr std::array<ElementType, 10> kTypes{{{"ncclInt8", 1, reduce_as<std::int8_t>},
                                                       {"Unknown", 1, reduce_as<std::uint8_t>},
                                                       {"ncclInt32", 4, reduce_as<std::int32_t>},
                                                       {"ncclUint32", 4, reduce_as<std::uint32_t>},
                                                       {"ncclInt64", 8, reduce_as<std::int64_t>},
                                                       {"ncclUint64", 8, reduce_as<std::uint64_t>},
                                                       {"ncclFloat16", 2, reduce_as<_Float16, float>},
                                                       {"ncclFloat32", 4, reduce_as<float>},
                                                       {"ncclFloat64", 8, reduce_as<double>},
                                                       {"ncclBfloat16", 2, reduce_as<Bfloat16, float>}}};
  return kTypes.at(type);
}

}  // namespace null_device::nccl
