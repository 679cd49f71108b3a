// A table's columns, declared once for JSON, CSV and the formats that a person reads.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "reports/formats/page.hpp"
#include "reports/formats/value.hpp"

namespace ampscope::reports {

/// How a person sees a value. Programs get it as it is.
enum class Unit { count, text, time, bytes, rate, share, scale, factor, magnitude };

/// "-" for null.
std::string cell_text(const Value& value, Unit unit);

template <typename Row>
struct Column {
  std::string_view key;
  std::function<Value(const Row&)> value;
  std::string_view heading = key;
  Unit unit = Unit::count;
  /// For a cell that says more than its value in its unit.
  std::function<std::string(const Row&)> cell;
};

/// Rows are made as they are written, since a table may have millions.
template <typename Row>
using RowSource = std::function<void(const std::function<void(const Row&)>&)>;

template <typename Row>
class Table {
 public:
  /// `nested` writes what a row has in JSON beyond its flat columns.
  Table(std::string_view name, std::vector<Column<Row>> columns,
        std::function<void(JsonWriter&, const Row&)> nested = {})
      : name_(name), columns_(std::move(columns)), nested_(std::move(nested)) {}

  Fields fields(const Row& row) const {
    Fields result;
    result.reserve(columns_.size());
    for (const Column<Row>& column : columns_) result.push_back({column.key, column.value(row)});
    return result;
  }

  /// For JSON and CSV.
  DataTable data(RowSource<Row> rows) const {
    DataTable result{.name = name_};
    for (const Column<Row>& column : columns_) result.keys.push_back(column.key);
    result.for_each_row = [table = *this, rows = std::move(rows)](const DataTable::Take& take) {
      rows([&](const Row& row) {
        take(table.fields(row), [&](JsonWriter& json) {
          if (table.nested_) table.nested_(json, row);
        });
      });
    };
    return result;
  }

  /// It refers to the rows.
  DataTable data(std::span<const Row> rows) const {
    return data([rows](const auto& take) { std::ranges::for_each(rows, take); });
  }

  /// For a person: these columns, in this order.
  TextTable text(const std::vector<const Row*>& rows, const std::vector<std::string_view>& keys) const {
    TextTable result{.rows = std::vector<std::vector<std::string>>(rows.size())};
    for (const std::string_view key : keys) {
      const Column<Row>& column = (*this)[key];
      result.columns.push_back({std::string(column.heading), column.unit == Unit::text});
      for (std::size_t index = 0; index < rows.size(); ++index)
        result.rows[index].push_back(column.cell ? column.cell(*rows[index])
                                                 : cell_text(column.value(*rows[index]), column.unit));
    }
    return result;
  }

  /// Whether any of the rows has a value in this column.
  bool has_any(const std::vector<const Row*>& rows, std::string_view key) const {
    return std::ranges::any_of(rows, [&](const Row* row) { return !(*this)[key].value(*row).is_null(); });
  }

 private:
  const Column<Row>& operator[](std::string_view key) const {
    const auto found = std::ranges::find(columns_, key, &Column<Row>::key);
    if (found == columns_.end()) throw std::logic_error("no column " + std::string(key));
    return *found;
  }

  std::string_view name_;
  std::vector<Column<Row>> columns_;
  std::function<void(JsonWriter&, const Row&)> nested_;
};

template <typename Row>
std::vector<const Row*> all_of(const std::vector<Row>& rows) {
  std::vector<const Row*> pointers;
  pointers.reserve(rows.size());
  for (const Row& row : rows) pointers.push_back(&row);
  return pointers;
}

/// Keeps the `most` heaviest, in their order.
template <typename Row, typename Weight>
std::vector<const Row*> heaviest(const std::vector<Row>& rows, std::size_t most, Weight weight) {
  std::vector<const Row*> kept = all_of(rows);
  std::ranges::stable_sort(kept, std::greater(), [&](const Row* row) { return std::invoke(weight, *row); });
  if (kept.size() > most) kept.resize(most);
  std::ranges::sort(kept);
  return kept;
}

}  // namespace ampscope::reports
