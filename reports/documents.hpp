// What each command writes, ready for every format.
#pragma once

#include <functional>
#include <vector>

#include "analyzers/compare/comparison.hpp"
#include "analyzers/diagnosis/report.hpp"
#include "reports/formats/page.hpp"
#include "reports/formats/value.hpp"

namespace ampscope {
struct Diff;
}

namespace ampscope::reports {

/// Refers to the result that it is made from. docs/reference/json.md describes every key, and no key ever
/// changes its meaning.
struct Document {
  /// For text, Markdown and HTML. Takes whether to leave nothing out.
  std::function<Page(bool)> page;
  /// The members of the JSON object.
  std::function<void(JsonWriter&)> members;
  /// For CSV.
  std::function<std::vector<DataTable>()> tables;

  void write_json(std::ostream& out) const;
};

Document document_of(const Report& report);
Document document_of(const Forecast& forecast);
Document document_of(const Comparison& comparison);
Document document_of(const Diff& diff);

}  // namespace ampscope::reports
