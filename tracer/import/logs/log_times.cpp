#include "tracer/import/logs/log_times.hpp"

#include <chrono>

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/records/records.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

constexpr std::string_view kForm = "00:00:00";

bool is_time_of_day(std::string_view text) {
  return std::ranges::equal(text.substr(0, kForm.size()), kForm,
                            [](char own, char form) { return form == ':' ? own == ':' : is_digit(own); });
}

int two_digits(std::string_view text, std::size_t at) { return 10 * (text[at] - '0') + (text[at + 1] - '0'); }

/// After its time, a logger prints a level, a separator or a source line. Megatron and DLLogger have their
/// own ways.
bool goes_on_as_a_logger(std::string_view rest) {
  return rest.starts_with(" - ") || rest.starts_with("] iteration ") ||
         (!rest.starts_with("] [20") && !rest.starts_with(" [20") &&
          (contains(rest, "INFO") || contains(rest, "ERROR") || contains(rest, ".py:")));
}

}  // namespace

TimeReader::Date TimeReader::date_between(std::string_view before, std::string_view after) {
  static const RE2 kYearFirst(R"((\d{4})[-/](\d\d)[-/](\d\d)([ T_])$)");
  static const RE2 kMonthFirst(R"((\d\d)/(\d\d)(?:/(\d{4}))? $)");
  static const RE2 kGlog(R"(\b[EFIW](\d\d?)(\d\d) $)");
  static const RE2 kNamedMonth(R"(([A-Z][a-z]{2}) +(\d\d?) $)");
  static const RE2 kYear(R"(^ (\d{4})\b)");
  constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
  Date date;
  std::string year;
  std::string word;
  unsigned month = 0;
  unsigned day = 0;
  if (find(before, kYearFirst, &year, &month, &day, &word)) {
    date.is_collectors = word == "T";
  } else if (find(before, kNamedMonth, &word, &day) && contains(kMonths, word)) {
    month = static_cast<unsigned>(kMonths.find(word) / 3 + 1);
    date.is_collectors = true;
    find(after, kYear, &year);
  } else if (!find(before, kMonthFirst, &month, &day, &year)) {
    date.is_glogs = find(before, kGlog, &month, &day);
  }
  const int number = parse_number<int>(year).value_or(LogEvent::kNoYear);
  const auto whole = std::chrono::year(number) / std::chrono::month(month) / std::chrono::day(day);
  if (whole.ok() && number >= LogEvent::kNoYear && number < 2100)
    date.seconds = static_cast<double>(std::chrono::sys_days(whole).time_since_epoch().count()) * 86400;
  return date;
}

std::optional<LineTime> TimeReader::last_in(std::string_view text) {
  constexpr std::size_t kLongestDate = 11;
  for (std::size_t colon = text.rfind(':'); colon != std::string_view::npos && colon >= 2;
       colon = text.rfind(':', colon - 1)) {
    const std::size_t at = colon - 2;
    if (!is_time_of_day(text.substr(at))) continue;
    std::string_view rest = text.substr(at + kForm.size());
    const std::string_view before = text.substr(at - std::min(at, kLongestDate), std::min(at, kLongestDate));
    if (before != before_) date_ = date_between(before_ = before, rest);
    if (!date_.seconds) continue;
    LineTime time{*date_.seconds + two_digits(text, at) * 3600 + two_digits(text, at + 3) * 60 +
                  two_digits(text, at + 6)};
    if (rest.starts_with('.') || rest.starts_with(',')) {
      double place = 1;
      for (rest.remove_prefix(1); !rest.empty() && is_digit(rest.front()); rest.remove_prefix(1))
        time.seconds += (rest.front() - '0') * (place /= 10);
      time.tick = std::max(place, 1e-3);
    }
    time.is_loggers = date_.is_glogs || (!date_.is_collectors && goes_on_as_a_logger(rest));
    return time;
  }
  return std::nullopt;
}

}  // namespace ampscope::import
