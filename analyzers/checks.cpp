#include "analyzers/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "tracer/records/sink.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using Failure = std::optional<std::string>;
using Figure = std::optional<double>;
using Units = std::map<std::string_view, double>;

const Units kCounts{{"", 1}};
const Units kShares{{"%", 0.01}};
const Units kTimes{{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
const Units kRates{{"MB/s", 1e6}, {"GB/s", 1e9}};

struct Metric {
  std::string_view name;
  const Units& units;
  Figure (*measure)(const Report&);
};

Figure share_of_step(const Report& report, Distribution SplitStatistics::* part) {
  const auto& split = report.summary.split;
  // Without any communication found, "no exposed comm" would be a guess.
  if (!split || report.run.notes.by_id().contains("no_communication")) return std::nullopt;
  return share(((*split).*part).mean, split->duration.mean);
}

Figure known_outcomes(const Report& report, std::optional<std::int64_t> count) {
  return report.amp.unknown == 0 ? Figure(count) : std::nullopt;
}

const Metric kMetrics[] = {
    {"step", kTimes, [](const Report& report) { return Figure(report.summary.step_time()); }},
    {"exposed_comm", kShares,
     [](const Report& report) { return share_of_step(report, &SplitStatistics::exposed_comm); }},
    {"idle", kShares, [](const Report& report) { return share_of_step(report, &SplitStatistics::idle); }},
    {"skipped", kCounts, [](const Report& report) { return known_outcomes(report, report.amp.skipped); }},
    {"skipped", kShares,
     [](const Report& report) {
       const Figure applied = known_outcomes(report, report.amp.applied);
       return applied
                  ? Figure(share(*report.amp.skipped, *applied + static_cast<double>(*report.amp.skipped)))
                  : std::nullopt;
     }},
    {"replays", kCounts, [](const Report& report) { return known_outcomes(report, report.amp.replays); }},
    {"min_scale", kCounts, [](const Report& report) { return report.amp.min_scale; }},
    {"busbw", kRates,
     [](const Report& report) -> Figure {
       const auto row = std::ranges::max_element(report.bandwidth, {}, [](const BandwidthRow& each) {
         return std::pair(each.total_transfer, each.bytes);
       });
       if (row == report.bandwidth.end() || row->lower_bound) return std::nullopt;
       return row->combined_busbw ? row->combined_busbw : row->busbw;
     }},
};

struct Condition {
  std::string name;
  char relation = 0;
  std::optional<double> amount;
  std::string unit;
};

Condition parse(std::string text) {
  std::erase(text, ' ');
  const std::size_t relation = text.find_first_of("<>");
  if (relation == std::string::npos) return {text};
  const std::size_t unit = std::min(text.find_first_not_of("0123456789.", relation + 1), text.size());
  return {text.substr(0, relation), text[relation],
          parse_number<double>(text.substr(relation + 1, unit - relation - 1)), text.substr(unit)};
}

enum class Needs { amp, steps, ranks, recording };

/// The findings that can be named, and what a run must hold for their absence to mean anything.
const std::map<std::string_view, Needs> kFindings{
    {"straggler", Needs::ranks},       {"hang", Needs::recording},    {"scale_collapse", Needs::amp},
    {"scale_unstable", Needs::amp},    {"never_updated", Needs::amp}, {"periodic_skips", Needs::amp},
    {"skip_disagreement", Needs::amp}, {"slow_input", Needs::steps},  {"single_bucket", Needs::steps}};

bool can_judge(const Report& report, Needs needs) {
  switch (needs) {
    case Needs::amp:
      return report.amp.verdict != AmpVerdict::unknown;
    case Needs::steps:
      return report.summary.split.has_value();
    case Needs::ranks:
      return report.exposure && report.exposure->wait && !report.run.notes.by_id().contains("ranks_missing");
    default:
      return std::ranges::any_of(report.run.ranks, [](const Rank& rank) {
        return rank.process.format == "recording" && !rank.collectives.empty();
      });
  }
}

template <typename Matches>
Failure first_finding(const Report& report, Matches matches, bool judged) {
  const auto found = std::ranges::find_if(report.findings, matches);
  if (found != report.findings.end()) return found->message;
  return judged ? Failure() : "the input cannot show this";
}

}  // namespace

Check<Report> report_check(const std::string& text) {
  const Condition condition = parse(text);
  for (const Metric& metric : kMetrics) {
    if (metric.name != condition.name || !condition.amount || !metric.units.contains(condition.unit))
      continue;
    return [&metric, condition](const Report& report) -> Failure {
      const Figure figure = metric.measure(report);
      if (!figure) return "the input cannot show this";
      const double value = *figure / metric.units.at(condition.unit);
      const bool fails = condition.relation == '>' ? value > *condition.amount : value < *condition.amount;
      return fails ? Failure(fmt::format("{} is {:.6g}{}", metric.name, value, condition.unit))
                   : std::nullopt;
    };
  }
  if (const auto verdict = from_name<AmpVerdict>(text); verdict >= AmpVerdict::unstable) {
    return [verdict](const Report& report) {
      const AmpResult& amp = report.amp;
      return amp.verdict >= verdict || amp.verdict == AmpVerdict::unknown
                 ? Failure(fmt::format("the verdict is {}: {}", name_of(amp.verdict), amp.reason))
                 : std::nullopt;
    };
  }
  if (const auto severity = from_name<Severity>(text); severity >= Severity::warning) {
    return [severity](const Report& report) {
      return first_finding(
          report, [&](const Finding& each) { return each.severity >= severity; },
          can_judge(report, Needs::steps) || can_judge(report, Needs::amp));
    };
  }
  if (const auto known = kFindings.find(text); known != kFindings.end()) {
    return [known](const Report& report) {
      return first_finding(
          report, [&](const Finding& each) { return each.id == known->first; },
          can_judge(report, known->second));
    };
  }
  std::vector<std::string_view> ids;
  ids.reserve(kFindings.size());
  for (const auto& [id, needs] : kFindings) ids.push_back(id);
  throw InputError("--fail-on " + text,
                   fmt::format("is no check. Use warning, critical, unstable, collapsed, a finding ({}), or "
                               "a limit such as 'step>120ms', "
                               "'exposed_comm>20%', 'idle>10%', 'skipped>0', 'skipped>1%', 'replays>5', "
                               "'min_scale<128' or 'busbw<50GB/s'.",
                               fmt::join(ids, ", ")));
}

Check<Comparison> comparison_check(const std::string& text) {
  const Condition condition = parse(text);
  const bool both_ways = condition.name == "different";
  if ((condition.name != "slower" && !both_ways) ||
      (condition.relation != 0 &&
       (condition.relation != '>' || !condition.amount || condition.unit != "%"))) {
    throw InputError("--fail-on " + text,
                     "is no check. Use slower or different, with a margin other than 2% as in 'slower>5%'.");
  }
  const double margin = condition.amount ? *condition.amount / 100 : kSameMargin;
  return [margin, both_ways](const Comparison& comparison) -> Failure {
    if (!comparison.failed.empty())
      return fmt::format("{} failed, so it cannot be judged", comparison.failed.front().name);
    if (comparison.runs.size() < 2) return "there is only one configuration";
    for (const ComparedRun& run : comparison.runs) {
      if (run.verdict == RatioVerdict::baseline) continue;
      if (!run.ratio || !run.ratio->interval)
        return fmt::format("{} cannot be judged: it or the baseline has too few steps", run.name);
      const auto [low, high] = *run.ratio->interval;
      if (high <= 1 + margin && (!both_ways || low >= 1 - margin)) continue;
      const bool sure = low > 1 + margin || (both_ways && high < 1 - margin);
      return fmt::format("{} {} {:.3f} times as long as the baseline (from {:.3f} to {:.3f}){}", run.name,
                         sure ? "takes" : "cannot be judged: it takes", run.ratio->value, low, high,
                         sure ? "" : ". Record more steps or repeats");
    }
    return std::nullopt;
  };
}

}  // namespace ampscope
