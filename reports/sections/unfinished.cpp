#include <fmt/format.h>

#include "analyzers/endings/standings.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"

namespace ampscope::reports {
namespace {

/// The exception, signal or exit code where one is known, and otherwise the state.
std::string state_text(const RankStanding& standing) {
  const Ending& ending = standing.ending;
  if (!ending.exception.empty()) return ending.exception.substr(0, ending.exception.find(':'));
  if (ending.signal) return signal_name(*ending.signal);
  if (ending.exit_code.value_or(0) != 0) return fmt::format("exit code {}", *ending.exit_code);
  return std::string(standing.state == ProcessState::abandoned ? "died" : name_of(standing.state));
}

Table<Frame> frames_table() {
  return {"stack",
          {{"file", &Frame::file},
           {"line", &Frame::line},
           {"function", &Frame::function},
           {"own", &Frame::is_own}}};
}

Table<RankStanding> standings_table() {
  using R = const RankStanding&;
  return {"unfinished",
          {{"rank", &RankStanding::rank},
           {"state", [](R each) { return std::string(state_name(each.state, each.ending)); }, "state",
            Unit::text, state_text},
           {"still_ns", &RankStanding::still_for, "no progress for", Unit::time},
           {"last_collective",
            [](R each) { return each.last_collective ? collective_text(*each.last_collective) : ""; },
            "last collective", Unit::text},
           {"last_sequence",
            [](R each) { return each.last_collective ? each.last_collective->sequence : std::nullopt; }},
           {"open_ranges", open_ranges_text, "inside", Unit::text},
           {"exit_code", [](R each) { return each.ending.exit_code; }},
           {"signal", [](R each) { return each.ending.signal; }},
           {"exception", [](R each) { return each.ending.exception; }},
           {"step", &RankStanding::step},
           {"stack_cause", &RankStanding::stack_cause}},
          [](JsonWriter& json, R each) { json.table(frames_table().data(each.stack)); }};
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
  Section& section = page.add_section("Ranks that did not finish");
  const Table<RankStanding> table = standings_table();
  const bool is_traced = table.has_any(rows, "still_ns");
  TextTable text = is_traced
                       ? table.text(rows, {"rank", "state", "still_ns", "last_collective", "open_ranges"})
                       : table.text(rows, {"rank", "last_collective"});
  if (!is_traced) text.columns.back().title = "waiting in";
  page.add_table(section, std::move(text), report.unfinished.size(), "rank");

  const std::vector<RanksWithStack> stacks =
      group_by_stack(report.unfinished, named ? std::set{*named} : std::set<RankNumber>());
  const std::size_t shown = std::min(stacks.size(), page.limit(3));
  for (const RanksWithStack& group : std::span(stacks).first(shown)) {
    section.blocks.emplace_back(Paragraph{
        fmt::format("Stack of {}: {}", ranks_text(group.ranks), stack_text(group.stack, page.limit(3)))});
  }
  page.mention_rest(section, shown, stacks.size(), "stack");
}

}  // namespace

const Topic kUnfinished{tables, nullptr, add_to_page};

}  // namespace ampscope::reports
