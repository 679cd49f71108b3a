#include "reports/live/outputs.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ctime>
#include <sstream>

#include "reports/formats/escaping.hpp"
#include "reports/formats/json_writer.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/findings.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string pace_text(const Progress& progress) {
  if (!progress.step) return "no step has ended yet";
  std::string text = fmt::format("step {}, {} per step", *progress.step, duration_text(*progress.step_time));
  if (progress.tokens_per_second)
    text += fmt::format(", {} tokens/s", amount_text(*progress.tokens_per_second));
  return text;
}

std::string split_text(const Split& split) {
  const auto part = [&split](Nanoseconds time) { return percent_text(share(time, split.duration())); };
  return fmt::format(
      "compute {}, exposed comm {}, {}idle {}", part(split.compute), part(split.exposed_comm),
      split.exposed_copy > 0 ? fmt::format("exposed copies {}, ", part(split.exposed_copy)) : "",
      part(split.idle));
}

std::string numbers_text(const Progress& progress) {
  std::vector<std::string> parts;
  if (progress.loss) parts.push_back("loss " + value_text(*progress.loss));
  if (progress.gradient_norm) parts.push_back("gradient norm " + value_text(*progress.gradient_norm));
  if (progress.loss_scale) parts.push_back("loss scale " + scale_text(*progress.loss_scale));
  if (progress.skipped > 0)
    parts.push_back(fmt::format("{} of the last {} skipped", *progress.skipped, progress.step_times.size()));
  return fmt::to_string(fmt::join(parts, ", "));
}

/// One bar for each step, from zero, so that noise looks flat.
std::string bars_of(std::span<const Nanoseconds> times) {
  constexpr auto kBars = names("▁", "▂", "▃", "▄", "▅", "▆", "▇", "█");
  const Nanoseconds top =
      std::min(std::ranges::max(times), 4 * median(std::vector(times.begin(), times.end())).value_or(0));
  std::string bars;
  for (const Nanoseconds time : times)
    bars += kBars[static_cast<std::size_t>(
        std::lround(std::clamp(share(time, top), 0.0, 1.0) * (kBars.size() - 1)))];
  return bars;
}

std::string_view state_text(RankState state) {
  return state == RankState::still ? "not progressing" : name_of(state);
}

struct ChangeAsText {
  std::string operator()(const Progress& progress) const {
    std::string text = pace_text(progress);
    if (progress.split) text += fmt::format(" ({})", split_text(*progress.split));
    const std::string numbers = numbers_text(progress);
    return numbers.empty() ? text : text + "; " + numbers;
  }
  std::string operator()(const RanksInState& change) const {
    return fmt::format("{}: {}", ranks_text(change.ranks), state_text(change.state));
  }
  std::string operator()(const SeenFinding& finding) const {
    if (!finding.holds) return fmt::format("{} is over", name_of(finding.id));
    const Wording wording = word(finding, finding.job);
    return fmt::format("{} {}: {} {}", name_of(finding.severity), name_of(finding.id), wording.message,
                       wording.advice);
  }
  std::string operator()(const QualityNote& note) const {
    return fmt::format("{}: {} {}", note.id, note.count, note.message);
  }
  std::string operator()(const JobEnded& /*unused*/) const { return "the job has ended"; }
};

struct ChangeAsJson {
  JsonWriter& json;

  void operator()(const Progress& progress) const {
    const auto part = [&](Nanoseconds Split::* member) {
      return progress.split ? Value(*progress.split.*member) : Value();
    };
    json.fields({{"event", "progress"},
                 {"step", progress.step},
                 {"step_ns", progress.step_time},
                 {"compute_ns", part(&Split::compute)},
                 {"exposed_comm_ns", part(&Split::exposed_comm)},
                 {"exposed_copy_ns", part(&Split::exposed_copy)},
                 {"idle_ns", part(&Split::idle)},
                 {"loss", progress.loss},
                 {"gradient_norm", progress.gradient_norm},
                 {"loss_scale", progress.loss_scale},
                 {"skipped", progress.skipped},
                 {"tokens_per_s", progress.tokens_per_second}});
  }
  void operator()(const RanksInState& change) const {
    json.fields({{"event", "ranks"}, {"state", change.state}});
    json.values("ranks", change.ranks);
  }
  void operator()(const SeenFinding& finding) const {
    const Wording wording = word(finding, finding.job);
    json.fields({{"event", finding.holds ? "finding" : "over"},
                 {"id", finding.id},
                 {"severity", finding.severity},
                 {"rank", finding.rank},
                 {"step", finding.step},
                 {"seen_at_step", finding.seen_at},
                 {"cause", finding.cause},
                 {"cost_ns", finding.cost},
                 {"message", wording.message},
                 {"advice", wording.advice}});
    json.values("ranks", finding.ranks.empty() && finding.rank ? std::vector{*finding.rank} : finding.ranks);
    json.values("evidence", wording.evidence);
  }
  void operator()(const QualityNote& note) const {
    json.fields({{"event", "recording"}, {"id", note.id}, {"count", note.count}, {"message", note.message}});
  }
  void operator()(const JobEnded& /*unused*/) const { json.value("event", "ended"); }
};

}  // namespace

std::string watch_title(const Report& report) {
  return report.run.ranks.empty() ? "ampscope watch" : "ampscope watch: " + subject_of(report, false);
}

Page screen_of(const JobStatus& status, const std::string& title, std::size_t width) {
  constexpr std::size_t kMostShown = 4;
  const Progress& progress = status.progress;
  Page page{status.is_running ? title : title + " (ended)"};
  for (const QualityNote& note : status.troubles)
    page.sections.push_back({"Recording", fmt::format("{} {}", note.count, note.message)});
  Section pace{"Speed", pace_text(progress)};
  if (const std::span times(progress.step_times); !times.empty())
    pace.blocks.emplace_back(Paragraph{bars_of(times.last(std::min(times.size(), width - 4)))});
  if (progress.split)
    pace.blocks.emplace_back(
        Paragraph{fmt::format("Over the last {}{}: {}.", counted(progress.split_steps, "step"),
                              progress.split_steps < std::ssize(progress.step_times) ? " with detail" : "",
                              split_text(*progress.split))});
  page.sections.push_back(std::move(pace));
  if (const std::string numbers = numbers_text(progress); !numbers.empty())
    page.sections.push_back({"Loss and gradients", numbers});

  Section ranks{"Ranks", status.states.empty() ? "none has started yet" : ""};
  for (const RanksInState& each : status.states)
    ranks.lead += fmt::format("{}{} {}", ranks.lead.empty() ? "" : "; ", ranks_text(each.ranks),
                              state_text(each.state));
  for (const RanksWithStack& group :
       std::span(status.stacks).first(std::min(kMostShown, status.stacks.size())))
    ranks.blocks.emplace_back(
        Paragraph{fmt::format("Stack of {}: {}", ranks_text(group.ranks), stack_text(group.stack, 3))});
  page.sections.push_back(std::move(ranks));

  std::vector<SeenFinding> worst(status.findings.rbegin(), status.findings.rend());
  std::ranges::stable_sort(worst, std::greater(),
                           [](const SeenFinding& each) { return std::pair(each.holds, each.severity); });
  Section findings{"Findings", worst.empty() ? "none so far" : ""};
  for (const SeenFinding& each : std::span(worst).first(std::min(kMostShown, worst.size()))) {
    const Wording wording = word(each, each.job);
    const std::string earlier =
        each.holds ? "" : fmt::format("[earlier, at step {}] ", each.seen_at.value_or(0));
    findings.blocks.emplace_back(
        Bullet{earlier + wording.message,
               each.holds ? std::vector{"What to do: " + wording.advice} : std::vector<std::string>(),
               each.severity});
  }
  page.sections.push_back(std::move(findings));
  return page;
}

void write_change_as_text(std::ostream& out, const LiveChange& change, double time) {
  const auto seconds = static_cast<std::time_t>(time);
  std::tm local{};
  localtime_r(&seconds, &local);
  out << fmt::format("{:%F %T} ", local) << terminal_text(std::visit(ChangeAsText(), change)) << '\n';
}

void write_change_as_json(std::ostream& out, const LiveChange& change, double time) {
  std::ostringstream line;
  JsonWriter json(line, JsonWriter::Layout::compact);
  json.object({}, [&] {
    std::visit(ChangeAsJson{json}, change);
    json.value("time", time);
  });
  out << line.view() << (line.view().ends_with('\n') ? "" : "\n");
}

}  // namespace ampscope::reports
