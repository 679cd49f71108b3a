// Finding where trace events begin and end in JSON that may be damaged, which a parser cannot do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ampscope::import {

inline constexpr std::size_t kNowhere = std::string_view::npos;

/// The position of the first character at or after `at` that is not white space, or the text's size.
std::size_t skip_space(std::string_view text, std::size_t at);

/// The position after the object, array or string that begins at `at`. Nothing if it does not end, or
/// shows a sign of damage before it does.
std::optional<std::size_t> value_end(std::string_view text, std::size_t at);

/// The next "{" after `from` that looks as if it begins an element of an array of objects.
std::size_t next_element_start(std::string_view text, std::size_t from);

/// The start of the last whole trace event that is not the text's first.
std::size_t last_event_start(std::string_view text);

/// The event with the quotes, backslashes and stray bytes in its name made safe. PyTorch writes names
/// without escaping them.
std::optional<std::string> with_repaired_name(std::string_view event);

/// A decimal number of microseconds, exactly: a double cannot hold an epoch time with fractions.
std::optional<std::int64_t> microseconds_as_nanoseconds(std::string_view token);

}  // namespace ampscope::import
