#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reports/sections/topic.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

struct TotalRow {
  RankNumber rank;
  std::optional<Purpose> purpose;
  CollectiveSum sum;
};

std::vector<DataTable> tables(const Report& report) {
  const Table<Window> windows{"windows",
                              {{"first_step", &Window::first_step}, {"end_step", &Window::end_step}}};
  const Table<TotalRow> totals{"collective_totals",
                               {{"rank", &TotalRow::rank},
                                {"purpose", &TotalRow::purpose},
                                {"count", [](const TotalRow& row) { return row.sum.count; }},
                                {"bytes", [](const TotalRow& row) { return row.sum.bytes; }}}};
  return {windows.data(report.summary.windows.all), totals.data([&report](const auto& take) {
            for (const Rank& rank : report.run.ranks) {
              for (const auto& [purpose, sum] : rank.collective_sums) take({rank.number, purpose, sum});
            }
          })};
}

std::string steps_text(const std::vector<Window>& windows, std::size_t most) {
  std::vector<std::string> parts;
  for (std::size_t index = 0; index < windows.size(); ++index) {
    if (index == 0 || windows.size() - index < most) {
      parts.push_back(fmt::format("{}:{}", windows[index].first_step, windows[index].end_step));
    } else if (index == 1) {
      parts.emplace_back("...");
    }
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

/// Empty unless --max-size has removed steps.
std::string removed_text(const Run& run) {
  if (run.ranks.empty() || !run.notes.has("summaries_dropped")) return {};
  const std::vector<Step>& steps = run.ranks.front().steps;
  const auto before = std::ranges::adjacent_find(
      steps, [](const Step& left, const Step& right) { return right.number > left.number + 1; });
  if (before == steps.end()) return {};
  return fmt::format(" but {}:{}, which were removed for --max-size", before->number + 1,
                     std::next(before)->number);
}

void add_to_page(PageWriter& page, const Report& report) {
  const Windows& windows = report.summary.windows;
  if (windows.steps_without == 0) return;
  const std::string where =
      windows.all.empty()
          ? "none of these steps has any, so overlap, bandwidth and kernels are unknown"
          : fmt::format("{} of {}, in {} ({})", windows.steps_with_detail,
                        counted(report.summary.steps, "step"), counted(std::ssize(windows.all), "window"),
                        steps_text(windows.all, page.limit(4)));
  page.add_section("Detail",
                   where + "; run time, pace and numerics rest on all steps" + removed_text(report.run));
}

}  // namespace

const Topic kWindows{tables, nullptr, add_to_page};

std::string basis_of_detail(const Report& report) {
  const Windows& windows = report.summary.windows;
  return windows.steps_without == 0
             ? ""
             : fmt::format("from the {} with detail", counted(windows.steps_with_detail, "step"));
}

}  // namespace ampscope::reports
