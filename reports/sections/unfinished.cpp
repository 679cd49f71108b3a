#include "reports/sections/topic.hpp"
#include "reports/wording/names.hpp"

namespace ampscope::reports {
namespace {

Table<RankStanding> standings_table() {
  using R = const RankStanding&;
  return {"unfinished",
          {{"rank", &RankStanding::rank},
           {"state", &RankStanding::state, "state", Unit::text},
           {"still_ns", &RankStanding::still_for, "still for", Unit::time},
           {"last_collective",
            [](R each) { return each.last_collective ? collective_text(*each.last_collective) : ""; },
            "last collective", Unit::text},
           {"last_sequence",
            [](R each) { return each.last_collective ? each.last_collective->sequence : std::nullopt; }},
           {"open_ranges", open_ranges_text, "open ranges", Unit::text}}};
}

struct OpenRangeRow : OpenRange {
  RankNumber rank;
};

std::vector<DataTable> tables(const Report& report) {
  const Table<OpenRangeRow> open_ranges{
      "open_ranges",
      {{"rank", &OpenRangeRow::rank},
       {"thread", &OpenRange::thread},
       {"name", &OpenRange::name},
       {"open_ns", [](const OpenRange& range) { return range.time.length(); }}}};
  return {standings_table().data(report.unfinished), open_ranges.data([&report](const auto& take) {
            for (const Rank& rank : report.run.ranks) {
              for (const OpenRange& range : rank.open_ranges) take({range, rank.number});
            }
          })};
}

void add_to_page(PageWriter& page, const Report& report) {
  if (report.unfinished.empty()) return;
  const auto named = report.findings.empty() ? std::nullopt : report.findings.front().rank;
  const auto rows = heaviest(report.unfinished, page.limit(4),
                             [=](const RankStanding& each) { return each.rank == named; });
  page.add_table(
      page.add_section("Unfinished"),
      standings_table().text(rows, {"rank", "state", "still_ns", "last_collective", "open_ranges"}),
      report.unfinished.size(), "rank");
}

}  // namespace

const Topic kUnfinished{tables, nullptr, add_to_page};

}  // namespace ampscope::reports
