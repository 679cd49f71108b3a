#include "tracer/import/io/json_documents.hpp"

#include <fmt/format.h>

#include "tracer/import/io/json_scanning.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::import {
namespace {

/// The text's size if no member has this key.
std::size_t value_start(std::string_view text, std::string_view key) {
  const std::string quoted = fmt::format("\"{}\"", key);
  for (std::size_t at = 0; (at = text.find(quoted, at)) != kNowhere;) {
    at = skip_space(text, at + quoted.size());
    if (text.substr(at).starts_with(':')) return skip_space(text, at + 1);
  }
  return text.size();
}

}  // namespace

bool begins_with(std::string_view text, char first) {
  return text.substr(skip_space(text, 0)).starts_with(first);
}

std::string read_document(ByteStream& stream) {
  constexpr std::size_t kLargest = std::size_t{256} << 20;
  std::string text;
  while (stream.append_to(text, std::size_t{1} << 18)) {
    if (text.size() > kLargest)
      throw InputError(stream.path(),
                       "has over 256 MiB, far more than such a file should. Give the job's log.");
  }
  return text;
}

std::string_view member_of(std::string_view text, std::string_view key) {
  const std::size_t start = value_start(text, key);
  if (start == text.size() || (text[start] != '{' && text[start] != '[')) return {};
  return text.substr(start, value_end(text, start).value_or(start) - start);
}

std::string_view scalar_of(std::string_view text, std::string_view key) {
  std::string_view value = text.substr(value_start(text, key));
  if (value.starts_with('"')) value.remove_prefix(1);
  return value.substr(0, value.find_first_of("\",} \t\r\n"));
}

bool for_each_element(std::string_view text, std::string_view key,
                      const std::function<void(std::string_view)>& take) {
  std::size_t at = key.empty() ? skip_space(text, 0) : value_start(text, key);
  const bool is_array = text.substr(at).starts_with('[');
  if (!is_array && !key.empty()) return false;
  for (at += is_array ? 1 : 0; (at = text.find_first_not_of(", \t\r\n", at)) != kNowhere;) {
    if (text[at] != '{') return text[at] == ']';
    const std::optional<std::size_t> end = value_end(text, at);
    if (!end) return false;
    take(text.substr(at, *end - at));
    at = *end;
  }
  return !is_array;
}

}  // namespace ampscope::import
