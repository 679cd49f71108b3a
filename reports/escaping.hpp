// Names from a trace stay text in every output. A byte that is not valid UTF-8 becomes U+FFFD.
#pragma once

#include <string>
#include <string_view>

namespace ampscope::reports {

/// With its quotes. "<" is escaped too, so that the result is safe inside a script element.
void append_json_string(std::string& out, std::string_view text);

/// Control characters, which could move the cursor or recolour the screen, are spelled out as \xNN.
std::string terminal_text(std::string_view text);

/// One line in which no character has a meaning to Markdown or to HTML.
std::string markdown_text(std::string_view text);

std::string html_text(std::string_view text);

/// Quoted where needed. A leading character that starts a spreadsheet formula gets an apostrophe.
std::string csv_text(std::string_view text);

/// How many characters a terminal shows, taking each to be one column wide.
std::size_t display_width(std::string_view text);

/// At most `width` characters, ending in "..." if any were cut.
std::string shortened(std::string_view text, std::size_t width);

}  // namespace ampscope::reports
