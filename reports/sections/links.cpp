#include <fmt/format.h>

#include <cmath>

#include "analyzers/network/network.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/network.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

struct Link {
  const LinkSurvey& survey;
  const LinkTest& test;
  const LinkRate& rate;
};

using Pair = std::pair<std::size_t, std::size_t>;

std::vector<DataTable> tables(const Report& report) {
  const LinkSurvey& survey = report.network->links;
  const auto only = [](const std::vector<RankNumber>& ranks) {
    return ranks.size() == 1 ? Value(ranks.front()) : Value();
  };
  const Table<Link> links{
      "links",
      {{"from_host", [](const Link& each) { return each.survey.ends[each.rate.from].host; }},
       {"to_host", [](const Link& each) { return each.survey.ends[each.rate.to].host; }},
       {"from_rank", [only](const Link& each) { return only(each.rate.senders); }},
       {"to_rank", [only](const Link& each) { return only(each.rate.receivers); }},
       {"test", [](const Link& each) { return each.test.name; }},
       {"rail", [](const Link& each) { return each.test.rail; }},
       {"bytes_per_s", [](const Link& each) { return each.rate.rate; }},
       {"usual_bytes_per_s", [](const Link& each) { return each.test.usual; }},
       {"slow", [](const Link& each) { return each.rate.is_slow; }}}};
  const Table<Pair> failed{
      "failed_pairs",
      {{"host", [&survey](const Pair& pair) { return survey.ends[pair.first].host; }},
       {"other_host", [&survey](const Pair& pair) { return survey.ends[pair.second].host; }}}};
  return {links.data([&survey](const auto& take) {
            for (const LinkTest& test : survey.tests) {
              for (const LinkRate& rate : test.links) take({survey, test, rate});
            }
          }),
          failed.data([&survey](const auto& take) { std::ranges::for_each(survey.failed_pairs, take); })};
}

/// Each cell is the lowest share of the usual rate, in percent, of any test between its ends. A pair that
/// failed has 0. With many ends, a row or a column stands for several.
struct Matrix {
  std::vector<std::string> names;
  std::vector<std::optional<std::int64_t>> cells;

  Matrix(const LinkSurvey& survey, std::size_t most_rows) {
    const std::size_t width = (survey.ends.size() + most_rows - 1) / most_rows;
    for (std::size_t first = 0; first < survey.ends.size(); first += width)
      names.push_back(end_name(survey.ends[first]) + (width > 1 ? " and on" : ""));
    cells.resize(names.size() * names.size());
    const auto lower = [&](std::size_t from, std::size_t to, std::int64_t percent) {
      std::optional<std::int64_t>& cell = cells[from / width * names.size() + to / width];
      cell = std::min(cell.value_or(percent), percent);
    };
    for (const LinkTest& test : survey.tests) {
      for (const LinkRate& link : test.links) {
        if (test.rail && !link.is_slow) continue;
        const std::int64_t percent = std::llround(std::clamp(100 * link.rate / test.usual, 1.0, 999.0));
        lower(link.from, link.to, percent);
        if (!test.is_directed) lower(link.to, link.from, percent);
      }
    }
    for (const auto& [one, other] : survey.failed_pairs) {
      lower(one, other, 0);
      lower(other, one, 0);
    }
  }

  TextTable as_table() const {
    TextTable table{.columns = {{"from, to", true}}};
    for (std::size_t row = 0; row < names.size(); ++row) {
      const std::string letter(1, static_cast<char>('A' + row));
      table.columns.push_back({letter});
      std::vector<std::string>& texts = table.rows.emplace_back(std::vector{letter + " " + names[row]});
      for (const auto& cell : std::span(cells).subspan(row * names.size(), names.size()))
        texts.push_back(!cell ? "-" : *cell == 0 ? "x" : std::to_string(*cell));
    }
    return table;
  }

  Figure as_figure() const {
    return {"Each link's rate as a share of the usual one, from the row to the column",
            [matrix = *this](JsonWriter& json) {
              json.value("type", "matrix");
              json.values("names", matrix.names);
              json.values("cells", matrix.cells);
            }};
  }
};

/// In a line of 100 characters, after the longest name.
std::size_t columns_that_fit(const LinkSurvey& survey) {
  std::size_t longest = 0;
  for (const LinkEnd& end : survey.ends)
    longest = std::max(longest, std::min<std::size_t>(end_name(end).size(), 56));
  const std::size_t fitting = (96 - std::max<std::size_t>(longest, 6)) / 5;
  // A row that stands for several has a longer name.
  return survey.ends.size() <= fitting ? fitting : fitting - 2;
}

std::string lead_of(const NetworkFigures& network) {
  const LinkSurvey& survey = network.links;
  const auto ends = std::ssize(survey.ends);
  std::string lead =
      fmt::format("{} of the {} of {} were timed{}", survey.pairs, counted(ends * (ends - 1) / 2, "pair"),
                  counted(ends, survey.ends.front().rank ? "rank" : "host"),
                  network.links_are_the_baselines ? " in --baseline" : "");
  const auto is_whole = [](const LinkTest& test) { return !test.rail; };
  const auto tests = std::ranges::count_if(survey.tests, is_whole);
  if (tests == 1)
    return fmt::format("{}; the usual link carries {}", lead,
                       rate_text(std::ranges::find_if(survey.tests, is_whole)->usual));
  return fmt::format("{}, in {}", lead, counted(tests, "test"));
}

void add_to_page(PageWriter& page, const Report& report) {
  constexpr std::size_t kMostDrawn = 128;
  const NetworkFigures& network = *report.network;
  const LinkSurvey& survey = network.links;
  if ((survey.tests.empty() && survey.pairs < 2) || (network.links_are_the_baselines && !page.is_full()))
    return;
  Section& section = page.add_section("Links", lead_of(network));
  if (page.is_full()) section.blocks.emplace_back(Matrix(survey, kMostDrawn).as_figure());
  section.blocks.emplace_back(Matrix(survey, columns_that_fit(survey)).as_table());
  section.blocks.emplace_back(Paragraph{fmt::format(
      "Each cell is a percentage of the usual link's rate, and the lowest if there are several.{}",
      survey.failed_pairs.empty() ? "" : " An x marks a pair that failed.")});
}

}  // namespace

const Topic kLinks{tables, nullptr, add_to_page};

}  // namespace ampscope::reports
