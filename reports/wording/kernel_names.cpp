#include <algorithm>
#include <cctype>

#include "reports/wording/names.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::reports {
namespace {

std::vector<std::string_view> identifiers_in(std::string_view text) {
  const auto is_part = [](unsigned char each) { return std::isalnum(each) != 0 || each == '_'; };
  std::vector<std::string_view> words;
  for (std::size_t start = 0, end = 0; start < text.size(); start = ++end) {
    while (end < text.size() && is_part(static_cast<unsigned char>(text[end]))) ++end;
    if (end > start) words.push_back(text.substr(start, end - start));
  }
  return words;
}

/// PyTorch's kernels are a few templates, and one of their arguments says what they compute.
bool names_the_operation(std::string_view word) {
  if (word.starts_with("gpu_kernel") || word == "BinaryFunctor" || word.ends_with("UnaryFunctor"))
    return false;
  return contains(lower_case(word), "functor") || contains(word, "_kernel") || word.starts_with("cutlass_") ||
         word.ends_with("Ops");
}

}  // namespace

std::string short_kernel_name(std::string_view name) {
  constexpr std::string_view kOfAName = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_: ";
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  std::string text(name.substr(0, 2000));
  for (std::size_t at = 0; (at = text.find(kAnonymous, at)) != std::string::npos;)
    text.erase(at, kAnonymous.size());
  if (text.starts_with("std::enable_if<") && contains(text, ">::type "))
    text.erase(0, text.find(">::type ") + 1);
  const std::size_t arguments = text.find_first_of("<(");
  const bool is_signature = arguments != std::string::npos && arguments > 0 && text[arguments - 1] != ' ';
  const bool is_declaration = arguments != std::string::npos && text.find_first_not_of(kOfAName) >= arguments;
  const auto function = identifiers_in(std::string_view(text).substr(0, arguments));
  if (!is_signature || function.empty() || !is_declaration) return std::string(name);

  const auto inside = identifiers_in(std::string_view(text).substr(arguments));
  const auto operation = std::ranges::find_if(inside, names_the_operation);
  return std::string(function.back()) + (operation != inside.end() ? ": " + std::string(*operation) : "");
}

}  // namespace ampscope::reports
