#include "analyzers/base/quantiles.hpp"

#include <bit>
#include <cmath>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

/// A bin is 2^-10 of its values wide, so its middle is within 2^-11 of each.
constexpr int kDroppedBits = 52 - 10;

double middle_of(std::uint32_t bin) {
  if (bin == 0) return 0;
  return std::bit_cast<double>(std::uint64_t{bin} << kDroppedBits | std::uint64_t{1} << (kDroppedBits - 1));
}

}  // namespace

void Quantiles::add(double value) {
  ++count_;
  if (bins_.empty() && exact_.size() < kExactValues) return exact_.push_back(value);
  if (!exact_.empty()) {
    for (const double each : exact_) add_to_bin(each);
    exact_ = std::vector<double>();
  }
  add_to_bin(value);
}

void Quantiles::add_to_bin(double value) {
  ++bins_[value > 0 ? static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(value) >> kDroppedBits) : 0];
}

double Quantiles::value_in_place(std::int64_t place) const {
  for (const auto& [bin, count] : bins_) {
    if (place < count) return middle_of(bin);
    place -= count;
  }
  return middle_of(bins_.rbegin()->first);
}

std::optional<double> Quantiles::at(double fraction) const {
  if (bins_.empty()) return quantile(exact_, fraction);
  const double position = fraction * static_cast<double>(count_ - 1);
  const auto below = static_cast<std::int64_t>(position);
  return std::lerp(value_in_place(below), value_in_place(below + 1), position - static_cast<double>(below));
}

std::optional<std::int64_t> Quantiles::whole_at(double fraction) const {
  const std::optional<double> value = at(fraction);
  return value ? std::optional(std::llround(*value)) : std::nullopt;
}

}  // namespace ampscope
