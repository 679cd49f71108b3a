#include "tracer/import/logs/named_values.hpp"

#include <charconv>
#include <string>

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

std::optional<double> seconds_in(std::string_view unit) {
  if (unit == "ms") return 1e-3;
  if (unit == "s" || unit == "sec" || unit == "secs" || unit == "seconds") return 1;
  if (unit == "m" || unit == "min") return 60;
  if (unit == "h") return 3600;
  return unit == "d" ? std::optional<double>(86400) : std::nullopt;
}

bool is_nan_or_inf(std::string_view word) {
  if (word.size() != 3 && word.size() != 8) return false;
  const std::string lower = lower_case(word);
  return lower == "nan" || lower == "inf" || lower == "infinity";
}

class Scanner {
 public:
  Scanner(std::string_view text, std::vector<NamedValue>& values) : text_(text), values_(values) {}

  void scan() {
    constexpr std::size_t kMostValues = 1000;
    while (at_ < text_.size() && values_.size() < kMostValues) {
      const char c = text_[at_];
      if (is_letter(c)) {
        take_word();
      } else if (is_digit(c) || (c == '-' && is_digit(peek(1)) && !follows_a_word())) {
        take_value();
      } else {
        take_punctuation(c);
        ++at_;
      }
    }
  }

 private:
  static constexpr std::size_t kNone = std::string_view::npos;

  char peek(std::size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }
  bool follows_a_word() const { return at_ > 0 && (is_letter(text_[at_ - 1]) || is_digit(text_[at_ - 1])); }
  void forget_name() {
    name_start_ = kNone;
    is_closed_ = false;
  }

  std::string_view word_at(std::size_t start) const {
    std::size_t end = start;
    while (end < text_.size() && (is_letter(text_[end]) || (end > start && is_digit(text_[end])))) ++end;
    return text_.substr(start, end - start);
  }

  void take_word() {
    const std::string_view word = word_at(at_);
    // Megatron counts its "number of nan iterations".
    if (name_start_ != kNone && is_nan_or_inf(word) && (is_closed_ || !name().ends_with(" of")))
      return take_value();
    at_ += word.size();
    // PyTorch and NumPy print their scalars as calls.
    if (is_closed_ && (word == "tensor" || word == "np" || word.starts_with("float"))) return;
    if (is_closed_ || name_start_ == kNone) name_start_ = at_ - word.size();
    is_closed_ = false;
    is_in_bracket_ = false;
    name_end_ = at_;
  }

  void take_punctuation(char c) {
    const bool parts_fields =
        c == '|' || c == ',' || c == ';' || c == '{' || c == ']' || (c == '[' && is_letter(peek(1))) ||
        (c == ' ' && ((peek(1) == ' ' && is_letter(peek(2)) && !is_nan_or_inf(word_at(at_ + 2))) ||
                      (peek(1) == '-' && peek(2) == ' ')));
    if (parts_fields) forget_name();
    if ((c == ':' || c == '=') && name_start_ != kNone) is_closed_ = true;
    if (c != ' ') is_in_bracket_ = c == '[';
  }

  std::string_view name() const {
    return name_start_ == kNone ? "" : text_.substr(name_start_, name_end_ - name_start_);
  }

  double take_number() {
    double value = 0;
    const char* const begin = text_.data() + at_;
    const auto [end, error] = std::from_chars(begin, text_.data() + text_.size(), value);
    const std::string_view digits(begin, std::max<std::size_t>(1, static_cast<std::size_t>(end - begin)));
    at_ += digits.size();
    if (error != std::errc{}) return *number_in(std::string(digits));
    if (digits.size() > 3 || !std::ranges::all_of(digits, is_digit) || !has_thousands()) return value;
    while (has_thousands() || (peek() == '.' && is_digit(peek(1))) || is_digit(peek())) ++at_;
    return *number_in(std::string(begin, text_.data() + at_));
  }

  bool has_thousands() const {
    return peek() == ',' && is_digit(peek(1)) && is_digit(peek(2)) && is_digit(peek(3)) && !is_digit(peek(4));
  }

  void take_total(NamedValue& found) {
    const std::size_t slash = peek() == ' ' ? 1 : 0;
    if (peek(slash) != '/') return;
    std::size_t ahead = slash + 1;
    while (peek(ahead) == ' ') ++ahead;
    if (!is_digit(peek(ahead))) return;
    at_ += ahead;
    found.total = take_number();
  }

  /// Reads "1:02:03", "1h 2m 3s" and "850 ms" as seconds.
  void take_unit(NamedValue& found) {
    while (peek() == ':' && is_digit(peek(1)) && is_digit(peek(2))) {
      ++at_;
      found.value = 60 * found.value + take_number();
      found.is_seconds = true;
    }
    const std::size_t gap = peek() == ' ' ? 1 : 0;
    const std::string_view unit = word_at(at_ + gap);
    const std::optional<double> factor = peek(gap + unit.size()) == '/' ? std::nullopt : seconds_in(unit);
    if (gap > 0 && !factor) return;
    at_ += gap + unit.size();
    found.unit = unit;
    if (!factor) return;
    found.value *= *factor;
    found.is_seconds = true;
    for (double last = *factor; last >= 60 && peek() == ' ' && is_digit(peek(1));) {
      ++at_;
      const double part = take_number();
      last = seconds_in(word_at(at_)).value_or(0);
      at_ += word_at(at_).size();
      found.value += part * last;
    }
  }

  void take_value() {
    NamedValue& found = values_.emplace_back(
        NamedValue{.name = name(), .at = at_, .has_separator = is_closed_, .is_bracketed = is_in_bracket_});
    found.value = take_number();
    take_total(found);
    if (!found.total) take_unit(found);
    forget_name();
    is_in_bracket_ = false;
  }

  std::string_view text_;
  std::vector<NamedValue>& values_;
  std::size_t at_ = 0;
  std::size_t name_start_ = kNone;
  std::size_t name_end_ = 0;
  bool is_closed_ = false;
  bool is_in_bracket_ = false;
};

}  // namespace

void find_named_values(std::string_view text, std::vector<NamedValue>& values) {
  values.clear();
  Scanner(text, values).scan();
}

}  // namespace ampscope::import
