#include "reports/escaping.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ampscope::reports {
namespace {

bool is_continuation(char c) { return (static_cast<unsigned char>(c) & 0xc0) == 0x80; }

/// The length of the character that `text` begins with, or 0 if it is not valid.
std::size_t character_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return 1;
  const std::size_t length = first < 0xc2 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : first < 0xf5 ? 4 : 0;
  if (length == 0 || length > text.size() ||
      !std::ranges::all_of(text.substr(1, length - 1), is_continuation))
    return 0;
  const auto second = static_cast<unsigned char>(text[1]);
  const bool overlong = (first == 0xe0 && second < 0xa0) || (first == 0xf0 && second < 0x90);
  const bool no_character = (first == 0xed && second > 0x9f) || (first == 0xf4 && second > 0x8f);
  return overlong || no_character ? 0 : length;
}

template <typename Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    visit(length == 0 ? "\xef\xbf\xbd" : text.substr(0, length));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
}

bool is_control(std::string_view character) {
  const auto last = static_cast<unsigned char>(character.back());
  if (character.size() == 1) return last < ' ' || last == 0x7f;
  const bool reorders_text = (character.starts_with("\xe2\x80") && last >= 0xa8 && last <= 0xae) ||
                             (character.starts_with("\xe2\x81") && last >= 0xa6 && last <= 0xa9);
  return reorders_text || (character[0] == '\xc2' && last < 0xa0);
}

}  // namespace

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  for_each_character(text, [&](std::string_view character) {
    const char c = character[0];
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (static_cast<unsigned char>(c) < ' ' || c == '\x7f' || c == '<') {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += character;
    }
  });
  out += '"';
}

std::string terminal_text(std::string_view text) {
  std::string shown;
  for_each_character(text, [&](std::string_view character) {
    if (!is_control(character)) {
      shown += character;
      return;
    }
    for (const char byte : character) shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  });
  return shown;
}

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char c : terminal_text(text)) {
    if (std::string_view("\\`*_[]<>|&~#!$@").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char c : terminal_text(text)) {
    escaped += c == '&'   ? "&amp;"
               : c == '<' ? "&lt;"
               : c == '>' ? "&gt;"
               : c == '"' ? "&quot;"
                          : std::string(1, c);
  }
  return escaped;
}

std::string csv_text(std::string_view text) {
  std::string cell = terminal_text(text);
  if (!cell.empty() && std::string_view("=+-@").find(cell.front()) != std::string_view::npos)
    cell.insert(0, 1, '\'');
  if (cell.find_first_of(",\";") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char c : cell) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::size_t display_width(std::string_view text) {
  return text.size() - static_cast<std::size_t>(std::ranges::count_if(text, is_continuation));
}

std::string shortened(std::string_view text, std::size_t width) {
  if (display_width(text) <= width) return std::string(text);
  std::string kept;
  std::size_t count = 0;
  for_each_character(text, [&](std::string_view character) {
    if (++count + 3 <= width) kept += character;
  });
  return kept + "...";
}

}  // namespace ampscope::reports
