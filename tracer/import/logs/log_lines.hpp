// The lines of any text input, without what launchers, log collectors and loggers put before them.
#pragma once

#include <re2/re2.h>

#include <algorithm>
#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tracer/import/io/byte_stream.hpp"

namespace ampscope::import {

/// Who printed a line, as far as its prefix tells. Several processes may share one.
struct Speaker {
  std::string place;  ///< Its host, pod, container or process id.
  /// Of the innermost prefix that has one. That of `torchrun --tee` counts from 0 on each machine.
  std::optional<int> rank;

  auto operator<=>(const Speaker&) const = default;
};

struct LogLine {
  std::string_view text;   ///< After the prefix. A bracket that says "Rank 3" is the program's, and stays.
  std::string_view whole;  ///< With the prefix, which holds a logger's own time.
  Speaker speaker;
  std::int64_t number = 0;      ///< From 1. Blank lines do not count.
  std::int64_t own_number = 0;  ///< The same among its speaker's lines.
};

/// Calls `take` with each line that is not blank, after taking off any run of times, ranks, hosts and other
/// brackets, until it returns false.
LinesRead for_each_log_line(ByteStream& stream, const std::function<bool(const LogLine&)>& take);

/// The rank in PyTorch's own "[rank3]", which is the job's where a launcher's label may be a machine's.
std::optional<int> rank_named_in(std::string_view line);

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

constexpr std::string_view without_indent(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
}

/// Whether `pattern` is anywhere in `text`.
template <typename... Groups>
bool find(std::string_view text, const RE2& pattern, Groups*... groups) {
  return RE2::PartialMatch({text.data(), text.size()}, pattern, groups...);
}

/// One group that holds a number as Python and C print them.
inline constexpr std::string_view kNumberPattern =
    R"(([-+]?(?:\d+(?:,\d{3})*(?:\.\d*)?(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)))";

/// Of what that group held. Unlike RE2's own conversion, this takes denormal numbers.
std::optional<double> number_in(std::string text);

}  // namespace ampscope::import
