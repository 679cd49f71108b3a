#include "tracer/import/io/json_scanning.hpp"

#include <simdjson.h>

#include <algorithm>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::optional<std::size_t> string_end(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '\n'; ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      const std::size_t next = skip_space(text, at + 1);
      if (next < text.size() && !contains(",:}]", text.substr(next, 1))) break;
      return at + 1;
    }
  }
  return std::nullopt;
}

/// Whether the "{" at `at` comes after "}," and before a key.
bool starts_element(std::string_view text, std::size_t at) {
  const std::size_t key = skip_space(text, at + 1);
  if (key == text.size() || text[key] != '"') return false;
  const std::size_t key_end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", key + 1);
  if (key_end == key + 1 || key_end == kNowhere || text[key_end] != '"') return false;
  for (const char expected : {',', '}'}) {
    while (at > 0 && is_space(text[at - 1])) --at;
    if (at == 0 || text[at - 1] != expected) return false;
    --at;
  }
  return true;
}

}  // namespace

std::size_t skip_space(std::string_view text, std::size_t at) {
  while (at < text.size() && is_space(text[at])) ++at;
  return at;
}

std::optional<std::size_t> value_end(std::string_view text, std::size_t at) {
  // Real events nest 5 deep. The limit also ends a scan that a lost bracket would carry to the text's end.
  constexpr int kDeepest = 64;
  const bool is_object = text.substr(at).starts_with('{');
  int depth = 0;
  for (char before = 0; at < text.size();) {
    const char c = text[at];
    if (c == '"') {
      const auto end = string_end(text, at);
      if (!end) break;
      at = *end;
    } else {
      ++at;
      if (c == '{' && depth == 1 && before == ',' && is_object) break;
      if (c == '{' || c == '[') ++depth;
      if (c == '}' || c == ']') --depth;
    }
    if (depth <= 0) return at;
    if (depth > kDeepest) break;
    if (!is_space(c)) before = c;
  }
  return std::nullopt;
}

std::size_t next_element_start(std::string_view text, std::size_t from) {
  while ((from = text.find('{', from + 1)) != kNowhere && !starts_element(text, from)) {
  }
  return from;
}

std::size_t last_event_start(std::string_view text) {
  // Each candidate is scanned only as far as the one after it, which keeps the search linear.
  for (std::size_t at = text.size(), limit = text.size();
       at > 0 && (at = text.rfind('{', at - 1)) != kNowhere;) {
    if (!starts_element(text, at)) continue;
    const std::string_view candidate = text.substr(at, limit - at);
    if (const auto end = value_end(candidate, 0); end && contains(candidate.substr(0, *end), "\"ph\""))
      return at;
    limit = at;
  }
  return kNowhere;
}

std::optional<std::string> with_repaired_name(std::string_view event) {
  const std::size_t key = event.find("\"name\"");
  if (key == kNowhere) return std::nullopt;
  const std::size_t open = event.find('"', key + 6);
  // The name ends at the quote before the next key that an event has.
  std::size_t close = open;
  while (close != kNowhere && (close = event.find('"', close + 1)) != kNowhere) {
    const std::size_t comma = skip_space(event, close + 1);
    if (!event.substr(comma).starts_with(',')) continue;
    const std::string_view rest = event.substr(skip_space(event, comma + 1));
    const auto keys = {"\"pid\":", "\"tid\":", "\"ts\":", "\"ph\":", "\"cat\":", "\"dur\":", "\"args\":"};
    if (std::ranges::any_of(keys, [rest](const char* each) { return rest.starts_with(each); })) break;
  }
  if (close == kNowhere) return std::nullopt;

  const std::string_view name = event.substr(open + 1, close - open - 1);
  const bool valid = simdjson::validate_utf8(name);
  std::string repaired(event.substr(0, open + 1));
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') repaired += '\\';
    repaired += byte < ' ' || (byte >= 0x80 && !valid) ? '?' : c;
  }
  return repaired.append(event.substr(close));
}

std::optional<std::int64_t> microseconds_as_nanoseconds(std::string_view token) {
  while (!token.empty() && (is_space(token.back()) || token.back() == '"')) token.remove_suffix(1);
  if (token.starts_with('"')) token.remove_prefix(1);
  const bool negative = token.starts_with('-');
  if (negative) token.remove_prefix(1);

  // Digits past the 19th are too small to matter, or make the number too large.
  constexpr std::uint64_t kFull = 1'000'000'000'000'000'000;
  std::uint64_t digits = 0;
  std::int64_t exponent = 3;
  std::size_t at = 0;
  // The first 18 digits always fit.
  for (; at < std::min<std::size_t>(token.size(), 18) && is_digit(token[at]); ++at)
    digits = digits * 10 + static_cast<unsigned>(token[at] - '0');
  bool fraction = false;
  for (; at < token.size() && (is_digit(token[at]) || (token[at] == '.' && !fraction)); ++at) {
    if (token[at] == '.') {
      fraction = true;
    } else if (digits < kFull) {
      digits = digits * 10 + static_cast<unsigned>(token[at] - '0');
      if (fraction) --exponent;
    } else if (!fraction) {
      ++exponent;
    }
  }
  if (at == 0) return std::nullopt;
  if (at < token.size()) {
    if (token[at] != 'e' && token[at] != 'E') return std::nullopt;
    const auto power =
        parse_number<short>(token.substr(at + (token.substr(at + 1).starts_with('+') ? 2 : 1)));
    if (!power) return std::nullopt;
    exponent += *power;
  }
  for (; exponent < 0 && digits != 0; ++exponent) digits = exponent == -1 ? (digits + 5) / 10 : digits / 10;
  for (; exponent > 0 && digits != 0; --exponent) {
    if (digits >= kFull) return std::nullopt;
    digits *= 10;
  }
  if (digits >= std::uint64_t{1} << 62) return std::nullopt;
  return negative ? -static_cast<std::int64_t>(digits) : static_cast<std::int64_t>(digits);
}

}  // namespace ampscope::import
