#include "reports/sections/topic.hpp"
#include "reports/wording/stacks.hpp"

namespace ampscope::reports {
namespace {

Table<FailedAttempt> attempts_table() {
  using R = const FailedAttempt&;
  const auto of_first = [](auto value) {
    return [value](R each) { return each.end.failure ? Value(value(each.end.failure->first)) : Value(); };
  };
  using S = const RankStanding&;
  return {"attempts",
          {{"attempt", &FailedAttempt::number},
           {"duration_ns", &FailedAttempt::time, "ran for", Unit::time},
           {"steps", &FailedAttempt::steps},
           {"lost_steps", &FailedAttempt::lost_steps, "steps lost"},
           {"lost_ns", &FailedAttempt::lost_time, "time lost", Unit::time},
           {"rank",
            [](R each) {
              const std::optional<RankFailure>& failure = each.end.failure;
              return failure && !failure->ranks.empty() ? Value(failure->first.rank) : Value();
            }},
           {"step", [](R each) { return each.end.step; }},
           {"exit_code", of_first([](S first) { return first.ending.exit_code; })},
           {"signal", of_first([](S first) { return first.ending.signal; })},
           {"exception", of_first([](S first) { return first.ending.exception; })},
           {"stood_still_ns", &FailedAttempt::stood_still},
           {"reason", why_it_ended, "why it ended", Unit::text},
           {"state", [](R each) { return each.end.state; }},
           {"cause", [](R each) { return each.end.cause; }}}};
}

std::vector<DataTable> tables(const Report& report) {
  return {attempts_table().data(report.endings.earlier)};
}

void add_to_page(PageWriter& page, const Report& report) {
  if (report.endings.earlier.empty()) return;
  const auto rows = heaviest(report.endings.earlier, page.limit(3),
                             [](const FailedAttempt& each) { return each.lost_time.value_or(0); });
  page.add_table(
      page.add_section("Earlier attempts"),
      attempts_table().text(rows, {"attempt", "duration_ns", "steps", "lost_steps", "lost_ns", "reason"}),
      report.endings.earlier.size(), "attempt");
}

}  // namespace

const Topic kAttempts{tables, nullptr, add_to_page};

}  // namespace ampscope::reports
