#include "tracer/records/attempt_names.hpp"

#include <algorithm>
#include <filesystem>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

constexpr std::string_view kWord = ".attempt";

}  // namespace

std::string AttemptName::path() const {
  if (number == 1) return output;
  const std::size_t extension = output.size() - std::filesystem::path(output).extension().native().size();
  return std::string(output).insert(extension, std::string(kWord) + std::to_string(number));
}

AttemptName parse_attempt_name(std::string_view path) {
  if (path.ends_with(kSpoolSuffix)) path.remove_suffix(kSpoolSuffix.size());
  AttemptName name{std::string(path)};
  const std::size_t word = path.rfind(kWord);
  if (word == std::string_view::npos || contains(path.substr(word), "/")) return name;
  const std::size_t digits = word + kWord.size();
  const std::size_t end = std::min(path.find('.', digits), path.size());
  const std::optional<int> number = parse_number<int>(path.substr(digits, end - digits));
  if (!(number > 0)) return name;
  return {name.output.erase(word, end - word), *number, true};
}

}  // namespace ampscope
