#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace ampscope {

/// Quantiles of values that are not negative, in bounded memory. They are exact up to kExactValues values,
/// and beyond that within kRelativeError of the exact ones.
class Quantiles {
 public:
  static constexpr std::size_t kExactValues = 10'000;
  static constexpr double kRelativeError = 0.0005;

  void add(double value);
  std::int64_t count() const { return count_; }
  bool is_exact() const { return bins_.empty(); }
  bool empty() const { return count_ == 0; }

  std::optional<double> at(double fraction) const;
  /// Rounded, for times.
  std::optional<std::int64_t> whole_at(double fraction) const;

 private:
  void add_to_bin(double value);
  double value_in_place(std::int64_t place) const;

  std::int64_t count_ = 0;
  std::vector<double> exact_;
  /// Counts by a value's exponent and first 10 bits of mantissa.
  std::map<std::uint32_t, std::int64_t> bins_;
};

}  // namespace ampscope
