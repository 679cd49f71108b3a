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

/// How many columns of a terminal it takes: two for a Chinese character, none for a combining accent.
std::size_t display_width(std::string_view text);

/// At most `width` columns, ending in "..." if anything was cut.
std::string shortened(std::string_view text, std::size_t width);

}  // namespace ampscope::reports
