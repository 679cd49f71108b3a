// Small helpers for the text and numbers that traces hold.
#pragma once

#include <charconv>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

namespace ampscope {

/// The whole of `text` as a number, whatever the locale.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const char* const begin = text.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
  const auto [end, error] = std::from_chars(begin, begin + text.size(), value);
  if (error != std::errc{} || end != begin + text.size()) return std::nullopt;
  return value;
}

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Removes what comes before the separator, and the separator, and returns the former.
constexpr std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(part.size() < text.size() ? part.size() + 1 : part.size());
  return part;
}

/// For totals of numbers that a damaged file may have made huge.
constexpr std::int64_t saturating_add(std::int64_t left, std::int64_t right) {
  std::int64_t sum = 0;
  if (!__builtin_add_overflow(left, right, &sum)) return sum;
  return right > 0 ? std::numeric_limits<std::int64_t>::max() : std::numeric_limits<std::int64_t>::min();
}

std::string lower_case(std::string_view text);

/// A C++ symbol as source code would spell it. Any other name comes back unchanged.
std::string demangle(std::string_view symbol);

/// Reads "4096", "25MiB", "1.5 GB" or "10G" (the last is binary). Nothing if it is no such size.
std::optional<std::int64_t> parse_byte_size(std::string_view text);

}  // namespace ampscope
