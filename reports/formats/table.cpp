#include "reports/formats/table.hpp"

#include <fmt/format.h>

#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string number_text(double number, Unit unit) {
  switch (unit) {
    case Unit::rate:
      return rate_text(number);
    case Unit::share:
      return percent_text(number);
    case Unit::scale:
      return scale_text(number);
    case Unit::factor:
      return fmt::format("{:.3g}x", number);
    default:
      return fmt::format("{:.4g}", number);
  }
}

}  // namespace

std::string cell_text(const Value& value, Unit unit) {
  if (const auto* text = std::get_if<std::string>(&value.held)) return *text;
  if (const auto* number = std::get_if<double>(&value.held)) return number_text(*number, unit);
  if (const auto* flag = std::get_if<bool>(&value.held)) return *flag ? "yes" : "no";
  const auto* whole = std::get_if<std::int64_t>(&value.held);
  if (whole == nullptr) return "-";
  return unit == Unit::time    ? duration_text(*whole)
         : unit == Unit::bytes ? bytes_text(*whole)
                               : std::to_string(*whole);
}

}  // namespace ampscope::reports
