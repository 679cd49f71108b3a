#include "tracer/records/text.hpp"

#include <cxxabi.h>

#include <cmath>
#include <cstdlib>
#include <memory>

namespace ampscope {

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lowered;
}

std::string demangle(std::string_view symbol) {
  std::string name(symbol);
  // Without the prefix, a name such as "f" would be read as a type.
  if (!symbol.starts_with("_Z")) return name;
  const std::unique_ptr<char, decltype(&std::free)> readable(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), &std::free);
  return readable ? std::string(readable.get()) : name;
}

std::optional<std::int64_t> parse_byte_size(std::string_view text) {
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<double> amount = parse_number<double>(text.substr(0, digits));
  if (!amount) return std::nullopt;
  std::string unit = lower_case(text.substr(digits));
  if (unit.starts_with(' ')) unit.erase(0, 1);

  double factor = 1;
  if (!unit.empty() && unit != "b") {
    const std::size_t prefix = std::string_view("kmgt").find(unit.front());
    const std::string_view rest = std::string_view(unit).substr(1);
    if (prefix == std::string_view::npos || (!rest.empty() && rest != "b" && rest != "ib"))
      return std::nullopt;
    factor = std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(prefix + 1));
  }
  const double bytes = *amount * factor;
  if (bytes >= 0x1p62) return std::nullopt;
  return std::llround(bytes);
}

}  // namespace ampscope
