#include <fmt/format.h>

#include "reports/sections/topic.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"

namespace ampscope::reports {
namespace {

Table<JobEnd> ending_table() {
  return {"ending", {{"state", &JobEnd::state}, {"cause", &JobEnd::cause}, {"step", &JobEnd::step}}};
}

std::vector<DataTable> tables(const Report& report) {
  return {ending_table().data(std::span(&report.endings.last, 1))};
}

/// A recording has no lines to quote, and gives what its first failure was.
std::vector<std::string> evidence_of(const JobEnd& end) {
  if (!end.evidence.empty() || !end.failure) return quotes_text(end.evidence);
  return {fmt::format("Rank {} {}.", end.failure->first.rank.value, ending_text(end.failure->first))};
}

void write_json(JsonWriter& json, const Report& report) {
  const JobEnd& end = report.endings.last;
  json.object("ending", [&] {
    json.fields(ending_table().fields(end));
    json.values("ranks", end.ranks);
    json.values("hosts", end.hosts);
    json.values("evidence", evidence_of(end));
  });
}

std::string lead_of(const JobEnd& end) {
  const std::string when = end.step ? fmt::format(" after step {}", *end.step) : "";
  if (end.state == EndState::unknown)
    return fmt::format("unknown. The log stops{} and does not say why, so the job may still be running",
                       when);
  return fmt::format("{}{}{}", name_of(end.state), when,
                     end.cause ? fmt::format("; cause: {}", cause_text(*end.cause)) : "");
}

/// The findings tell how a recording ended. A log's own lines are worth showing, as they decided it.
void add_to_page(PageWriter& page, const Report& report) {
  constexpr std::size_t kLongestOnOneScreen = 300;
  const JobEnd& end = report.endings.last;
  if (!report.shows(Needs::log) || end.detail == Detail::only_the_kernel ||
      (end.evidence.empty() && !report.run.traced_ranks().empty()))
    return;
  Section& section = page.add_section("Ending", lead_of(end));
  if (end.state == EndState::finished) return;
  std::vector<std::string> lines = quotes_text(end.evidence);
  lines.resize(std::min(lines.size(), page.limit(4)));
  for (std::string& line : lines) {
    if (!page.is_full() && line.size() > kLongestOnOneScreen)
      line = line.substr(0, std::min(line.rfind(' ', kLongestOnOneScreen), kLongestOnOneScreen)) + " ...";
    section.blocks.emplace_back(Paragraph{"> " + line});
  }
}

}  // namespace

const Topic kEnding{tables, write_json, add_to_page};

}  // namespace ampscope::reports
