// For --locate-overflow on a CPU, where PyTorch's own reduction takes ten times as long as reading the array.
#include "bounds.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace ampscope::shim {
namespace {

/// The bits of the largest magnitude on each side of zero. Those of NaN lie above those of infinity.
struct Magnitudes {
  std::uint64_t negative = 0;
  std::uint64_t positive = 0;
};

/// A float is a sign and a magnitude. Taken as unsigned, the greatest is the most negative one, if there is
/// any; taken as signed, it is the most positive. So two integer maxima do, which the compiler vectorises.
template <typename Bits>
[[gnu::always_inline]] inline Magnitudes scan(const Bits* elements, std::size_t count) {
  using Signed = std::make_signed_t<Bits>;
  constexpr Bits kSign = Bits{1} << (std::numeric_limits<Bits>::digits - 1);
  Bits negative = kSign;
  Signed positive = 0;
#pragma GCC unroll 4
  for (std::size_t index = 0; index < count; ++index) {
    negative = std::max(negative, elements[index]);
    positive = std::max(positive, static_cast<Signed>(elements[index]));
  }
  return {static_cast<std::uint64_t>(negative - kSign), static_cast<std::uint64_t>(positive)};
}

#ifdef __x86_64__
template <typename Bits>
[[gnu::target("avx2")]] Magnitudes scan_with_avx2(const Bits* elements, std::size_t count) {
  return scan(elements, count);
}
#endif

template <typename Bits>
Bounds bounds_as(const void* elements, std::size_t count, double (*value_of)(Bits)) {
  const auto* const bits = static_cast<const Bits*>(elements);
#ifdef __x86_64__
  const Magnitudes largest = __builtin_cpu_supports("avx2") ? scan_with_avx2(bits, count) : scan(bits, count);
#else
  const Magnitudes largest = scan(bits, count);
#endif
  const double below = value_of(static_cast<Bits>(largest.negative));
  const double above = value_of(static_cast<Bits>(largest.positive));
  return std::isnan(below + above) ? Bounds{NAN, NAN} : Bounds{0 - below, above};
}

double fp16_magnitude(std::uint16_t bits) {
  const int exponent = bits >> 10;
  const int fraction = bits & 0x3ff;
  if (exponent == 31) return fraction == 0 ? INFINITY : NAN;
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 0x400, exponent - 25);
}

double fp32_magnitude(std::uint32_t bits) { return std::bit_cast<float>(bits); }
double bf16_magnitude(std::uint16_t bits) { return fp32_magnitude(std::uint32_t{bits} << 16); }
double fp64_magnitude(std::uint64_t bits) { return std::bit_cast<double>(bits); }

}  // namespace

Bounds bounds_of(const void* elements, std::size_t count, FloatType type) {
  switch (type) {
    case FloatType::fp16:
      return bounds_as(elements, count, fp16_magnitude);
    case FloatType::bf16:
      return bounds_as(elements, count, bf16_magnitude);
    case FloatType::fp32:
      return bounds_as(elements, count, fp32_magnitude);
    case FloatType::fp64:
      break;
  }
  return bounds_as(elements, count, fp64_magnitude);
}

}  // namespace ampscope::shim
