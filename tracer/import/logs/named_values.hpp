// Cuts a line into its numbers, each with the words before it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace ampscope::import {

/// As in `loss: 1`, `loss=1`, `'loss': '1'`, `loss 1`, `step 3/90` or `time 1m 30s`.
struct NamedValue {
  std::string_view name;  ///< Empty for a number that follows another.
  std::size_t at = 0;     ///< Where the number begins.
  double value = 0;
  std::optional<double> total;  ///< After a slash.
  std::string_view unit;        ///< The letters after it.
  bool is_seconds = false;      ///< It had a unit of time, and is converted.
  bool has_separator = false;   ///< A colon or an equals sign follows the name.
  bool is_bracketed = false;    ///< It is the first thing in square brackets, as in `[3/90]`.
};

/// Replaces `values`, which point into `text`. Of a very long line, only the first thousand are taken.
void find_named_values(std::string_view text, std::vector<NamedValue>& values);

}  // namespace ampscope::import
