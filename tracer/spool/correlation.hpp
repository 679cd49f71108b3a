// CUPTI numbers a process's calls with 32 bits, which a job uses up within hours.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ampscope {

/// How many calls `to` comes after `from`, by the shorter way round.
constexpr std::int32_t correlation_distance(std::int64_t from, std::int64_t to) {
  return static_cast<std::int32_t>(static_cast<std::uint32_t>(to - from));
}

/// Gives each lap of the ids numbers of its own. Records may be out of order by up to 2^31 calls.
class CorrelationWidener {
 public:
  /// 0 stands for none, and stays so.
  std::int64_t operator()(std::uint32_t id) {
    if (id == 0) return 0;
    if (latest_ == 0) latest_ = id;
    const std::int64_t wide = latest_ + correlation_distance(latest_, id);
    latest_ = std::max(latest_, wide);
    return wide;
  }

 private:
  std::int64_t latest_ = 0;
};

}  // namespace ampscope
