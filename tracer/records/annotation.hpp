// The text of one of our NVTX annotations, as docs/reference/annotations.md defines it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tracer/records/process_writer.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {

/// Undoes the percent escapes of a key or a value.
std::string unescape(std::string_view text);

/// "kind key=value key=value"
class Annotation {
 public:
  explicit Annotation(std::string_view text) : kind_(text.substr(0, text.find(' '))) {
    for (text.remove_prefix(kind_.size()); !text.empty();) {
      text.remove_prefix(1);
      const std::string_view word = text.substr(0, text.find(' '));
      text.remove_prefix(word.size());
      if (const std::size_t equals = word.find('='); equals != std::string_view::npos) {
        fields_.emplace_back(word.substr(0, equals), word.substr(equals + 1));
      }
    }
  }

  std::string_view kind() const { return kind_; }
  const auto& fields() const { return fields_; }
  std::string text(std::string_view key) const { return unescape(raw(key)); }

  template <typename Number>
  std::optional<Number> number(std::string_view key) const {
    return parse_number<Number>(raw(key));
  }

  std::optional<bool> flag(std::string_view key) const {
    const auto value = number<int>(key);
    return value ? std::optional(*value != 0) : std::nullopt;
  }

 private:
  std::string_view raw(std::string_view key) const {
    for (const auto& [name, value] : fields_) {
      if (name == key) return value;
    }
    return {};
  }

  std::string_view kind_;
  std::vector<std::pair<std::string_view, std::string_view>> fields_;
};

/// Notes that an annotation cannot be read, and returns false for the caller to pass on.
bool lacks_field(ProcessWriter& writer);

}  // namespace ampscope
