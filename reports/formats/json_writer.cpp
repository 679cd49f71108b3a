#include "reports/formats/json_writer.hpp"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "reports/formats/escaping.hpp"

namespace ampscope::reports {

void JsonWriter::begin_member(std::string_view key) {
  if (levels_.empty()) return;
  Level& level = levels_.back();
  if (std::exchange(level.has_members, true)) buffer_ += ',';
  if (levels_.size() <= levels_with_lines_) buffer_.append(1, '\n').append(2 * levels_.size(), ' ');
  if (level.is_array) return;
  append_json_string(buffer_, key);
  buffer_ += levels_.size() <= levels_with_lines_ ? ": " : ":";
}

void JsonWriter::open(std::string_view key, char bracket) {
  begin_member(key);
  buffer_ += bracket;
  levels_.push_back({.is_array = bracket == '['});
}

void JsonWriter::close(char bracket) {
  if (levels_.back().has_members && levels_.size() <= levels_with_lines_)
    buffer_.append(1, '\n').append(2 * (levels_.size() - 1), ' ');
  levels_.pop_back();
  buffer_ += bracket;
  if (levels_.empty()) buffer_ += '\n';
  if (levels_.empty() || buffer_.size() > 65536) {
    out_ << buffer_;
    buffer_.clear();
  }
}

void JsonWriter::value(std::string_view key, const Value& value) {
  begin_member(key);
  std::visit(
      [this]<typename Held>(const Held& held) {
        if constexpr (std::is_same_v<Held, std::monostate>) {
          buffer_ += "null";
        } else if constexpr (std::is_same_v<Held, std::string>) {
          append_json_string(buffer_, held);
        } else if constexpr (std::is_same_v<Held, double>) {
          buffer_ += std::isfinite(held) ? fmt::to_string(held)
                     : std::isnan(held)  ? "\"nan\""
                                         : fmt::format("\"{}\"", held);
        } else {
          buffer_ += fmt::to_string(held);
        }
      },
      value.held);
}

void JsonWriter::fields(const Fields& members) {
  for (const Field& field : members) value(field.key, field.value);
}

void JsonWriter::row(std::string_view key, const Fields& members) {
  object(key, [&] { fields(members); });
}

void JsonWriter::table(const DataTable& data) {
  array(data.name, [&] {
    data.for_each_row([this](const Fields& members, const auto& write_nested) {
      object({}, [&] {
        fields(members);
        write_nested(*this);
      });
    });
  });
}

}  // namespace ampscope::reports
