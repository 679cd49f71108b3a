#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "reports/formats/value.hpp"

namespace ampscope::reports {

/// Streams JSON, so that a report of millions of steps is never held whole. The outer two levels get a
/// line for each member. Inside an array, keys are left out.
class JsonWriter {
 public:
  enum class Layout { lines, compact };

  explicit JsonWriter(std::ostream& out, Layout layout = Layout::lines)
      : out_(out), levels_with_lines_(layout == Layout::lines ? 2 : 0) {}

  template <typename Body>
  void object(std::string_view key, Body body) {
    open(key, '{');
    body();
    close('}');
  }

  template <typename Body>
  void array(std::string_view key, Body body) {
    open(key, '[');
    body();
    close(']');
  }

  template <typename Values>
  void values(std::string_view key, const Values& list) {
    array(key, [&] {
      for (const auto& each : list) value({}, each);
    });
  }

  /// JSON has no NaN or infinity: they are written as the strings "nan", "inf" and "-inf".
  void value(std::string_view key, const Value& value);
  void fields(const Fields& members);
  void row(std::string_view key, const Fields& members);
  void table(const DataTable& data);

 private:
  struct Level {
    bool is_array = false;
    bool has_members = false;
  };

  void begin_member(std::string_view key);
  void open(std::string_view key, char bracket);
  void close(char bracket);

  std::ostream& out_;
  std::size_t levels_with_lines_;
  std::string buffer_;
  std::vector<Level> levels_;
};

inline constexpr int kSchemaVersion = 1;

}  // namespace ampscope::reports
