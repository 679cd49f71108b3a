#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reports/charts/figures.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

struct Part {
  RunPart name = RunPart::training;
  Nanoseconds time = 0;
  bool shown = false;
};

std::vector<Part> parts_of(const Report& report) {
  std::vector<Part> parts;
  for (std::size_t part = 0; report.run_time && part < kNames<RunPart>.size(); ++part)
    parts.push_back(
        {static_cast<RunPart>(part), report.run_time->parts.times[part], report.run_time->shown[part]});
  return parts;
}

DataTable parts_data(std::string_view name, const Report& report) {
  return Table<Part>(name, {{"name", &Part::name}, {"ns", &Part::time}, {"shown", &Part::shown}})
      .data([&report](const auto& take) { std::ranges::for_each(parts_of(report), take); });
}

Table<AccountedStep> slow_steps_table() {
  using R = const AccountedStep&;
  return {"slow_steps",
          {{"step", &AccountedStep::number},
           {"excess_ns", &AccountedStep::excess, "extra time", Unit::time},
           {"rank", &AccountedStep::rank},
           {"cause", &AccountedStep::cause, "cause", Unit::text,
            [](R step) {
              return cause_text(step.cause) +
                     phase_text(step.cause == Cause::data ? std::nullopt : step.phase);
            }},
           {"phase", &AccountedStep::phase},
           {"duration_ns", &AccountedStep::time, "duration", Unit::time}}};
}

/// The worst first.
std::vector<const AccountedStep*> slow_steps(const Report& report) {
  std::vector<const AccountedStep*> steps;
  if (report.run_time) steps = all_of(report.run_time->steps);
  std::erase_if(steps, [](const AccountedStep* step) { return !step->is_slow; });
  std::ranges::stable_sort(steps, std::greater(), &AccountedStep::excess);
  return steps;
}

DataTable slow_steps_data(const Report& report) {
  return slow_steps_table().data([&report](const auto& take) {
    for (const AccountedStep* step : slow_steps(report)) take(*step);
  });
}

std::vector<DataTable> tables(const Report& report) {
  return {parts_data("run_time", report), slow_steps_data(report)};
}

void write_usual_step(JsonWriter& json, const std::optional<OwnTime>& usual) {
  if (!usual) return json.value("usual_step_ns", {});
  json.object("usual_step_ns", [&] {
    for (std::size_t phase = 0; phase < kPhaseCount; ++phase)
      json.value(kNames<Phase>[phase], usual->phases.times[phase]);
    json.value("exposed_comm", usual->exposed_comm);
  });
}

void write_json(JsonWriter& json, const Report& report) {
  if (const auto& run_time = report.run_time) {
    json.object("run_time", [&] {
      json.fields({{"total_ns", run_time->parts.total()}, {"after_warm_up_ns", run_time->working_time}});
      json.table(parts_data("parts", report));
      write_usual_step(json, run_time->usual_step);
    });
  } else {
    json.value("run_time", {});
  }
  json.table(slow_steps_data(report));
}

std::string lead_of(const Report& report) {
  const Nanoseconds total = report.run_time->parts.total();
  std::vector<std::string> parts;
  for (const Part& part : parts_of(report)) {
    if (share(part.time, total) >= 0.005)
      parts.push_back(fmt::format("{} {}", part_text(part.name), percent_text(share(part.time, total))));
  }
  return fmt::format("{}; {}", duration_text(total), fmt::join(parts, ", "));
}

std::string usual_step_text(const OwnTime& usual) {
  std::vector<std::string> parts;
  const auto add = [&](std::string_view name, Nanoseconds time) {
    if (share(time, usual.total + usual.exposed_comm) >= 0.005)
      parts.push_back(fmt::format("{} {}", name, duration_text(time)));
  };
  for (const Phase phase : {Phase::data, Phase::forward, Phase::backward, Phase::optimizer})
    add(name_of(phase), usual.phases[phase]);
  add("exposed comm", usual.exposed_comm);
  add(usual.phases[Phase::forward] > 0 ? "other" : "forward and other", usual.phases[Phase::outside]);
  return fmt::format("Median time of each phase over all ranks (these need not add up to a step): {}.",
                     fmt::join(parts, ", "));
}

void add_slow_steps(const PageWriter& page, Section& section, std::vector<const AccountedStep*> steps) {
  constexpr std::size_t kMostRows = 20;
  const std::size_t all = steps.size();
  if (all == 0) return;
  if (page.is_full()) {
    steps.resize(std::min(all, kMostRows));
    TextTable table = slow_steps_table().text(steps, {"step", "duration_ns", "excess_ns", "rank", "cause"});
    table.caption = "Slow steps";
    return page.add_table(section, std::move(table), all, "slow step");
  }
  const AccountedStep& worst = *steps.front();
  section.blocks.emplace_back(
      Paragraph{fmt::format("{}. The worst is step {}, which took {} longer than usual{} ({}).",
                            counted(std::ssize(steps), "slow step"), worst.number,
                            duration_text(worst.excess), worst.rank ? " on " + ranks_text({*worst.rank}) : "",
                            worst.cause == Cause::unknown ? "cause unknown" : cause_text(worst.cause))});
}

void add_to_page(PageWriter& page, const Report& report) {
  if (!report.run_time || report.run_time->parts.total() == 0) return;
  const RunTime& run_time = *report.run_time;
  Section& section = page.add_section("Run time", lead_of(report));
  add_figure(section, run_bar(run_time));
  if (run_time.usual_step) section.blocks.emplace_back(Paragraph{usual_step_text(*run_time.usual_step)});
  // The page's overview has the same chart, which is wide enough for this many steps.
  constexpr std::size_t kStepsInOverview = 200;
  if (page.is_full() && run_time.steps.size() > kStepsInOverview)
    add_figure(section, step_time_figure(run_time, report.run));
  if (page.is_full() || std::ranges::count(report.findings, FindingId::stalls, &Finding::id) == 0)
    add_slow_steps(page, section, slow_steps(report));
}

}  // namespace

const Topic kRunTime{tables, write_json, add_to_page};

}  // namespace ampscope::reports
