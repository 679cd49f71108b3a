// Results as tables of typed values: what JSON and CSV share.
#pragma once

#include <cstdint>
#include <functional>

#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "analyzers/model/ids.hpp"
#include "tracer/records/names.hpp"

namespace ampscope::reports {

/// An empty optional and an empty string both become null: the trace cannot tell.
class Value {
 public:
  Value() = default;
  Value(std::nullopt_t) {}
  Value(RankNumber rank) : Value(rank.value) {}
  Value(bool flag) : held(flag) {}
  Value(double number) : held(number) {}
  Value(const char* text) : Value(std::string_view(text)) {}
  Value(const std::string& text) : Value(std::string_view(text)) {}
  Value(std::string_view text) {
    if (!text.empty()) held = std::string(text);
  }
  template <std::integral Integer>
  Value(Integer number) : held(static_cast<std::int64_t>(number)) {}
  template <typename Enum>
    requires std::is_enum_v<Enum>
  Value(Enum enumerator) : Value(name_of(enumerator)) {}
  template <typename Inner>
  Value(const std::optional<Inner>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}

  bool is_null() const { return std::holds_alternative<std::monostate>(held); }

  std::variant<std::monostate, bool, std::int64_t, double, std::string> held;
};

struct Field {
  std::string_view key;
  Value value;
};

using Fields = std::vector<Field>;

class JsonWriter;

/// A table for programs, whatever its type of row. Table::data() makes it.
struct DataTable {
  /// Takes a row's flat fields, and a function that writes what more it has in JSON.
  using Take = std::function<void(const Fields&, const std::function<void(JsonWriter&)>&)>;

  std::string_view name;
  std::vector<std::string_view> keys;
  std::function<void(const Take&)> for_each_row;
};

}  // namespace ampscope::reports
