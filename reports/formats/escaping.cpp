#include "reports/formats/escaping.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace ampscope::reports {
namespace {

struct Character {
  std::string_view bytes;
  utf8proc_int32_t code = 0;
};

template <typename Visit>
void for_each_character(std::string_view text, Visit visit) {
  constexpr Character kReplacement{"\xef\xbf\xbd", 0xfffd};
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t read =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    const std::size_t length = read > 0 ? static_cast<std::size_t>(read) : 1;
    visit(read > 0 ? Character{text.substr(0, length), code} : kReplacement);
    text.remove_prefix(length);
  }
}

/// Whether it moves the cursor, breaks the line, or reorders the text around it.
bool is_control(const Character& character) {
  const utf8proc_property_t& property = *utf8proc_get_property(character.code);
  constexpr std::array kCategories{UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_ZL, UTF8PROC_CATEGORY_ZP};
  constexpr std::array kReorderings{
      UTF8PROC_BIDI_CLASS_LRE, UTF8PROC_BIDI_CLASS_RLE, UTF8PROC_BIDI_CLASS_LRO,
      UTF8PROC_BIDI_CLASS_RLO, UTF8PROC_BIDI_CLASS_PDF, UTF8PROC_BIDI_CLASS_LRI,
      UTF8PROC_BIDI_CLASS_RLI, UTF8PROC_BIDI_CLASS_FSI, UTF8PROC_BIDI_CLASS_PDI};
  return std::ranges::count(kCategories, property.category) > 0 ||
         std::ranges::count(kReorderings, property.bidi_class) > 0;
}

/// A control character takes room, because it will be spelled out.
std::size_t columns_of(const Character& character) {
  return is_control(character) ? 1 : static_cast<std::size_t>(utf8proc_charwidth(character.code));
}

}  // namespace

void append_json_string(std::string& out, std::string_view text) {
  out += '"';
  for_each_character(text, [&](const Character& character) {
    const char c = character.bytes[0];
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (static_cast<unsigned char>(c) < ' ' || c == '\x7f' || c == '<') {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += character.bytes;
    }
  });
  out += '"';
}

std::string terminal_text(std::string_view text) {
  std::string shown;
  for_each_character(text, [&](const Character& character) {
    if (!is_control(character)) {
      shown += character.bytes;
      return;
    }
    for (const char byte : character.bytes)
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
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
  std::size_t width = 0;
  for_each_character(text, [&width](const Character& character) { width += columns_of(character); });
  return width;
}

std::string shortened(std::string_view text, std::size_t width) {
  if (display_width(text) <= width) return std::string(text);
  std::string kept;
  std::size_t count = 0;
  for_each_character(text, [&](const Character& character) {
    count += columns_of(character);
    if (count + 3 <= width) kept += character.bytes;
  });
  return kept + "...";
}

}  // namespace ampscope::reports
