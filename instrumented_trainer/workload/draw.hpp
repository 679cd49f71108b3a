#pragma once

#include <cstdint>

namespace ampscope::trainer {

/// One round of SplitMix64.
constexpr std::uint64_t scramble(std::uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

/// The random number behind a sample. It has no state, so any rank or worker may ask in any order.
constexpr std::uint64_t draw_for(std::uint64_t seed, std::int64_t step, std::int64_t sample) {
  return scramble(scramble(scramble(seed) + step) + sample);
}

}  // namespace ampscope::trainer
