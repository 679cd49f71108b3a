// The head of the HTML page: what ran and when, how it ended, and its loss and step time.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <chrono>
#include <cmath>

#include "reports/charts/figures.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::reports {
namespace {

/// Other tools' files seldom have the command, and are then known by their name.
std::string command_of(const Run& run) {
  if (run.ranks.empty()) return {};
  const Process& process = run.ranks.front().process();
  if (!process.command.empty()) return process.command;
  return process.source + (run.ranks.back().process().source == process.source ? "" : " and others");
}

/// Nothing for a time that counts from a machine's boot or a profiler's start, or whose year is not known.
std::optional<std::string> date_text(Nanoseconds since_1970) {
  using namespace std::chrono;
  const auto time = floor<seconds>(sys_time<nanoseconds>(nanoseconds(since_1970)));
  if (time < sys_days(2010y / January / 1)) return std::nullopt;
  return fmt::format("{:%Y-%m-%d %H:%M}", fmt::gmtime(system_clock::to_time_t(time)));
}

std::string date_of(const Run& run) {
  for (const Rank& rank : run.traced_ranks()) {
    if (!rank.span) continue;
    if (const auto date = date_text(saturating_add(rank.span->start, rank.traced->clock_offset)))
      return *date + " UTC";
  }
  for (const Rank& rank : run.ranks) {
    for (const Log& log : rank.logs) {
      for (const LogEvent& event : log.events) {
        if (const auto date = date_text(event.time.value_or(0))) return *date + " by the log's clock";
      }
    }
  }
  return "unknown";
}

Fact ending_of(const JobEnd& end) {
  Fact fact{"Ending", std::string(name_of(end.state))};
  if (end.state == EndState::unknown || end.state == EndState::finished) return fact;
  if (end.cause && end.cause != Cause::unknown) fact.text += ": " + cause_text(*end.cause);
  if (!end.ranks.empty()) fact.text += " on " + ranks_text(end.ranks);
  if (end.step) fact.text += fmt::format(" (step {})", *end.step);
  if (end.state == EndState::failed || end.state == EndState::hung) fact.severity = Severity::critical;
  if (end.state == EndState::stopped) fact.severity = Severity::warning;
  return fact;
}

Fact loss_of(const JobLoss& loss) {
  const double last = loss.readings.back().value;
  Fact fact{"Loss", value_text(last)};
  if (loss.readings.size() > 1) fact.text = value_text(loss.readings.front().value) + " to " + fact.text;
  if (!std::isfinite(last)) fact.severity = Severity::critical;
  return fact;
}

}  // namespace

Overview overview_of(const Report& report) {
  Overview overview{command_of(report.run), {ending_of(report.endings.last), {"Date", date_of(report.run)}}};
  if (report.run.job.tests_links) return overview;
  if (report.run_time && report.run_time->parts.total() > 0)
    overview.facts.push_back({"Run time", duration_text(report.run_time->parts.total())});
  if (const auto& duration = report.summary.duration)
    overview.facts.push_back({"Median step", duration_text(duration->p50)});
  if (!report.job_losses().empty()) overview.facts.push_back(loss_of(report.job_losses().front()));

  if (auto figure = loss_figure(report)) overview.figures.push_back(std::move(*figure));
  if (auto figure = report.run_time ? step_time_figure(*report.run_time, report.run) : std::nullopt)
    overview.figures.push_back(std::move(*figure));
  return overview;
}

}  // namespace ampscope::reports
