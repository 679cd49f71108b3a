#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <type_traits>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

/// Interpolates between the two nearest values, as NumPy does. `sorted` is not empty.
template <typename Number>
Number quantile_of_sorted(const std::vector<Number>& sorted, double fraction) {
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  const Number low = sorted[below];
  const Number high = sorted[std::min(below + 1, sorted.size() - 1)];
  const double part = (static_cast<double>(high - low)) * (position - static_cast<double>(below));
  return low + static_cast<Number>(std::is_integral_v<Number> ? std::round(part) : part);
}

template <typename Number>
std::optional<Number> quantile(std::vector<Number> values, double fraction) {
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  return quantile_of_sorted(values, fraction);
}

template <typename Number>
std::optional<Number> median(std::vector<Number> values) {
  return quantile(std::move(values), 0.5);
}

/// Between two values, the lower.
template <typename Number>
std::optional<Number> lower_quantile(std::vector<Number> values, double fraction) {
  if (values.empty()) return std::nullopt;
  const auto place =
      values.begin() + static_cast<std::ptrdiff_t>(fraction * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, place);
  return *place;
}

template <typename Number>
std::optional<Number> lower_median(std::vector<Number> values) {
  return lower_quantile(std::move(values), 0.5);
}

inline Nanoseconds scaled_by(Nanoseconds time, double factor) {
  return std::llround(static_cast<double>(time) * factor);
}

/// 0 for no values.
template <typename Number>
double mean(const std::vector<Number>& values) {
  const auto add = [](double sum, Number value) { return sum + static_cast<double>(value); };
  return values.empty()
             ? 0
             : std::accumulate(values.begin(), values.end(), 0.0, add) / static_cast<double>(values.size());
}

/// 0 when the whole is 0.
template <typename Part, typename Whole>
double share(Part part, Whole whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

struct Distribution {
  Nanoseconds mean = 0;
  Nanoseconds min = 0;
  Nanoseconds p50 = 0;
  Nanoseconds p90 = 0;
  Nanoseconds p99 = 0;
  Nanoseconds max = 0;
};

inline std::optional<Distribution> distribution(std::vector<Nanoseconds> values) {
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  return Distribution{std::llround(mean(values)),       values.front(),
                      quantile_of_sorted(values, 0.5),  quantile_of_sorted(values, 0.9),
                      quantile_of_sorted(values, 0.99), values.back()};
}

}  // namespace ampscope
