// Results as tables of typed values: what JSON and CSV share.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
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

  std::variant<std::monostate, bool, std::int64_t, double, std::string> held;
};

struct Field {
  std::string_view key;
  Value value;
};

using Fields = std::vector<Field>;

/// Rows are made as they are written, since a table may have millions.
struct DataTable {
  std::string_view name;
  /// The row of a default result, which gives the columns of a table that is empty.
  Fields columns;
  std::function<void(const std::function<void(const Fields&)>&)> for_each_row;
};

template <typename Result, typename ToFields>
DataTable table_of(std::string_view name, const std::vector<Result>& results, ToFields to_fields) {
  return {name, to_fields(Result{}), [&results, to_fields](const auto& take) {
            for (const Result& result : results) take(to_fields(result));
          }};
}

}  // namespace ampscope::reports
