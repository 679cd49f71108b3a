#include "reports/wording/comparisons.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "reports/wording/code_lines.hpp"
#include "reports/wording/findings.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// Why a benchmark has no size in common with the baseline, and the way out.
std::string why_nothing_is_shared(const Comparison& comparison, std::size_t run) {
  const auto values_in = [&comparison](std::size_t index, auto value_of) {
    std::set<std::string> values;
    for (const SizeResult& size : comparison.by_size) {
      if (size.transfers[index]) values.insert(value_of(size.kind));
    }
    return values;
  };
  const auto contrast = [&](auto value_of) -> std::string {
    const std::set<std::string> own = values_in(run, value_of);
    const std::set<std::string> theirs = values_in(0, value_of);
    if (std::ranges::find_first_of(own, theirs) != own.end()) return {};
    return fmt::format("{} vs {}", fmt::join(own, ", "), fmt::join(theirs, ", "));
  };
  const auto operation = [](const MessageKind& kind) { return std::string(name_of(kind.op)); };
  const auto ranks = [](const MessageKind& kind) {
    return kind.ranks ? counted(*kind.ranks, "rank") : "unknown ranks";
  };
  if (values_in(run, operation).empty() || values_in(0, operation).empty())
    return "one of them has no result";
  if (const std::string text = contrast(operation); !text.empty())
    return fmt::format("the operation differs ({}). Run the same test", text);
  if (const std::string text = contrast(ranks); !text.empty())
    return fmt::format("the number of ranks differs ({}). Run them on the same ranks", text);
  return "they have no message size in common. Run them with the same -b, -e and -f";
}

struct WarningWriter {
  const ComparedRun& run;
  const ComparedRun& baseline;
  const Comparison& comparison;

  std::string operator()(const DifferentWork& work) const {
    std::vector<std::string> causes;
    causes.reserve(work.settings.size());
    for (const auto& [key, values] : work.settings)
      causes.push_back(fmt::format("{} {} vs {}", key, values[0], values[1]));
    if (work.in_gradients) {
      causes.push_back(fmt::format("{:.0f} gradient values per step vs {:.0f}",
                                   *run.figures.gradient_elements, *baseline.figures.gradient_elements));
    }
    if (work.in_kernels) {
      causes.push_back(fmt::format("{:.0f} kernels per step vs {:.0f}", *run.figures.kernels_per_step,
                                   *baseline.figures.kernels_per_step));
    }
    const bool counts_work = comparison.by == Basis::cost && comparison.cost_unit != CostUnit::step;
    return fmt::format(
        "{} did different work from {} ({}), {}.", run.name, baseline.name, fmt::join(causes, "; "),
        counts_work ? fmt::format("and the ranking assumes that a {} is worth the same in both",
                                  name_of(comparison.cost_unit))
                    : "so step time alone cannot tell which is better");
  }
  std::string operator()(NoSteps /*unused*/) const {
    return run.name + " has no timed steps. For a trace, name the ranges that are steps with --step-range.";
  }
  std::string operator()(TooFewSteps /*unused*/) const {
    // Enough steps and still no interval means that they share too few lines of a log.
    if (run.steps >= 5)
      return run.name +
             " has under 5 timed lines after warm-up, and a confidence interval needs 5. Log more often.";
    return fmt::format("{} has only {} after warm-up, and a confidence interval needs 5.", run.name,
                       counted(run.steps, "step"));
  }
  std::string operator()(NothingApplied /*unused*/) const {
    return run.name +
           " skipped every step after warm-up, so it did no useful work to rank it by. `ampscope report` "
           "says why.";
  }
  std::string operator()(NoCommonSizes /*unused*/) const {
    return fmt::format("{} cannot be compared with {}: {}.", run.name, baseline.name,
                       why_nothing_is_shared(comparison, static_cast<std::size_t>(&run - &baseline)));
  }
  std::string operator()(FewerSizes sizes) const {
    return fmt::format("The ratio of {} to {} covers only the message sizes that both have: {} of {}.{}",
                       run.name, baseline.name, sizes.shared, sizes.in_either,
                       run.cost ? "" : " Other runs cover more sizes, so it is not ranked.");
  }
  std::string operator()(const WorseLoss& worse) const {
    const LossGap& gap = worse.gap;
    return fmt::format(
        "{} is faster than {}, but its loss is worse: {} against {}, on average over steps {} to {}. "
        "`ampscope "
        "diff` shows where the two runs part.",
        run.name, comparison.runs[worse.slower_run].name, value_text(gap.means[0]), value_text(gap.means[1]),
        gap.first_step, gap.last_step);
  }
  std::string operator()(const Alarm& alarm) const {
    return run.name + ": " + word(alarm.finding, alarm.job).message;
  }
  std::string operator()(const Damaged& damaged) const {
    return fmt::format("{}: {}.", run.name, damaged.message);
  }
  std::string operator()(SingleRun /*unused*/) const {
    return "With only one run of a configuration, the intervals cover the noise within a run but not the "
           "noise between runs. Repeat the runs and use `compare a1.db,a2.db b1.db,b2.db`, or use `sweep "
           "--repeats 3`.";
  }
};

struct WarningId {
  std::string_view operator()(const DifferentWork& /*unused*/) const { return "different_work"; }
  std::string_view operator()(NoSteps /*unused*/) const { return "no_steps"; }
  std::string_view operator()(TooFewSteps /*unused*/) const { return "too_few_steps"; }
  std::string_view operator()(NothingApplied /*unused*/) const { return "nothing_applied"; }
  std::string_view operator()(NoCommonSizes /*unused*/) const { return "no_common_sizes"; }
  std::string_view operator()(FewerSizes /*unused*/) const { return "fewer_sizes"; }
  std::string_view operator()(const WorseLoss& /*unused*/) const { return "worse_loss"; }
  std::string_view operator()(const Alarm& alarm) const { return name_of(alarm.finding.id); }
  std::string_view operator()(const Damaged& /*unused*/) const { return "damaged"; }
  std::string_view operator()(SingleRun /*unused*/) const { return "single_run"; }
};

double total_of(const ComparedRun& run, Amount PartChange::* side) {
  double total = 0;
  for (const PartChange& each : run.changes) total += each.aspect == Aspect::activity ? (each.*side).time : 0;
  return total;
}

std::string headline_of_traces(const Comparison& comparison) {
  const ComparedRun& last = comparison.runs.back();
  const double before = total_of(last, &PartChange::before);
  if (comparison.runs.size() != 2 || before <= 0) return "nothing to rank";
  return fmt::format("no steps to rank by; the whole trace of {} differs by {}", short_name(comparison, 1),
                     signed_duration(total_of(last, &PartChange::after) - before));
}

/// "NCCL_ALGO=Tree": what the run has, where the other has something else.
std::string settings_against(const Comparison& comparison, std::size_t run, std::size_t other) {
  std::vector<std::string> settings;
  for (const auto& [key, values] : comparison.differences) {
    if (values[run] != values[other])
      settings.push_back(values[run].empty() ? key + " unset" : fmt::format("{}={}", key, values[run]));
  }
  return settings.empty() ? "" : fmt::format(" ({})", fmt::join(settings, ", "));
}

std::string winners_in(std::span<const SizeResult> sizes, const Comparison& comparison) {
  const MessageKind& series = sizes.front().kind;
  std::string text;
  for (const Crossover& each : comparison.crossovers) {
    if (each.last_won.op != series.op || each.last_won.ranks != series.ranks) continue;
    text += text.empty() ? fmt::format("{} is fastest up to", short_name(comparison, each.from)) : " to";
    text += fmt::format(" {}, and {} from {}", bytes_text(each.last_won.bytes),
                        short_name(comparison, each.to), bytes_text(each.first_lost));
  }
  if (!text.empty()) return text;
  const SizeResult& clearest = *std::ranges::max_element(sizes, {}, &SizeResult::lead);
  if (!clearest.best) {
    return std::ranges::any_of(comparison.runs, &ComparedRun::has_failed)
               ? "fewer than two successful runs measured it"
               : "only one run measured it";
  }
  if (*clearest.lead <= kSameMargin) return "the fastest two are within 2% at every size";
  const bool always =
      std::ranges::all_of(sizes, [&](const SizeResult& each) { return each.best == clearest.best; });
  return fmt::format("{} is fastest{} at every size, by up to {}", short_name(comparison, *clearest.best),
                     always ? "" : " or within 2% of it", percent_text(*clearest.lead));
}

/// The headline for the runs that did not fail. The baseline must be one of them.
std::string headline_of_sound_runs(const Comparison& comparison) {
  const ComparedRun& best = *std::ranges::min_element(
      comparison.runs, {}, [](const ComparedRun& run) { return std::pair(!run.place, run.place); });
  const std::optional<Ratio>& ratio = best.judged(comparison.by);
  if (comparison.runs.size() < 2 || !best.place || !ratio) return headline_of_traces(comparison);
  const auto all = [&](RatioVerdict verdict) {
    return std::ranges::all_of(comparison.runs, [verdict](const ComparedRun& run) {
      return run.has_failed || run.verdict == verdict || run.verdict == RatioVerdict::baseline;
    });
  };
  const auto name = [&](const ComparedRun& run) {
    return short_name(comparison, static_cast<std::size_t>(&run - comparison.runs.data()));
  };
  const std::string by_size = comparison.crossovers.empty() || comparison.for_job
                                  ? ""
                                  : ", but the winner depends on the message size";
  const bool learns_less = std::ranges::any_of(comparison.warnings, [&](const ComparisonWarning& each) {
    return &comparison.runs[each.run] == &best && std::holds_alternative<WorseLoss>(each.cause);
  });
  const std::string caveat = learns_less ? ", but has a worse loss" : by_size;
  if (best.verdict == RatioVerdict::faster) {
    return fmt::format("{} is the fastest, with {} less time {} than the baseline{}", name(best),
                       percent_text(1 - ratio->value), basis_text(comparison), caveat);
  }
  for (const ComparedRun& run : comparison.runs) {
    if (run.verdict == RatioVerdict::faster && !run.place)
      return fmt::format("{} is faster than the baseline at the sizes that both have{}", name(run), by_size);
  }
  if (all(RatioVerdict::slower)) return fmt::format("the baseline, {}, is the fastest{}", name(best), caveat);
  return (all(RatioVerdict::same) ? "the same within 2%"
                                  : "no configuration is clearly faster than the baseline") +
         by_size;
}

std::string gain_sentence(const JobChoice& choice, std::size_t best) {
  const std::optional<Nanoseconds> gain = choice.step_gains[best];
  if (gain && choice.step) {
    return fmt::format("In a simulation of the job, that saves {} of a {} step.",
                       duration_text(std::max<Nanoseconds>(0, *gain)), duration_text(*choice.step));
  }
  return choice.is_other_link ? "The saving is not predicted."
                              : "The job saves only the part that does not overlap compute.";
}

/// The advice first, and then its assumptions.
std::vector<std::string> advice_for_job(const Comparison& comparison, std::size_t best) {
  const JobChoice& choice = *comparison.for_job;
  const std::string present = short_name(comparison, choice.present);
  const char* span = choice.has_steps ? "per step" : "over the trace";
  std::vector<std::string> lines;
  if (best == choice.present) {
    const bool any_failed = std::ranges::any_of(comparison.runs, &ComparedRun::has_failed);
    lines.push_back(
        fmt::format("Keep {}: no other setting {}transfers the job's messages at least 2% faster.", present,
                    any_failed ? "that passed " : ""));
  } else {
    const std::string use = fmt::format(
        "Use {}{}. It transfers the job's messages in {} {}", short_name(comparison, best),
        settings_against(comparison, best, choice.present), duration_text(choice.transfers[best]), span);
    if (comparison.runs[choice.present].has_failed) {
      lines.push_back(fmt::format("{}, and {} failed.", use, present));
    } else {
      lines.push_back(fmt::format("{}, instead of {}. {}", use,
                                  duration_text(choice.transfers[choice.present]),
                                  gain_sentence(choice, best)));
      if (choice.present == 0 && comparison.runs[best].verdict != RatioVerdict::faster)
        lines.emplace_back("That difference is within the noise of the benchmarks. Repeat them to be sure.");
    }
    lines.push_back(fmt::format("This assumes that the job ran with the settings of {}.", present));
  }
  if (choice.recorded_transfer) {
    lines.push_back(fmt::format("In the job, these messages took {} {}.",
                                duration_text(*choice.recorded_transfer), span));
    if (choice.is_other_link) {
      lines.back() += fmt::format(
          " That is more than a factor of 2 away from the {} that {} implies, so the benchmarks do not "
          "describe the job's network. Run them on the job's machines.",
          duration_text(choice.transfers[choice.present]), present);
    }
  }
  return lines;
}

}  // namespace

std::string short_name(const Comparison& comparison, std::size_t run) {
  const std::string& first = comparison.runs.front().name;
  std::size_t shared = first.size();
  for (const ComparedRun& each : comparison.runs) {
    const auto common = static_cast<std::size_t>(std::ranges::mismatch(first, each.name).in1 - first.begin());
    shared = std::min({shared, common, std::max<std::size_t>(1, each.name.size()) - 1});
  }
  const std::size_t slash = first.substr(0, shared).rfind('/');
  // A sweep's names hold values, which may look like paths.
  const bool is_path = slash != std::string::npos && first.find('=') > slash;
  return comparison.runs[run].name.substr(is_path ? slash + 1 : 0);
}

std::string basis_text(const Comparison& comparison) {
  if (comparison.by == Basis::step) return "in the median step";
  switch (comparison.cost_unit) {
    case CostUnit::token:
    case CostUnit::sample:
      return fmt::format("per {}", name_of(comparison.cost_unit));
    case CostUnit::message:
      return comparison.for_job ? "for the job's messages" : "over all message sizes";
    case CostUnit::step:
      break;
  }
  return "per applied step";
}

std::string headline_of(const Comparison& comparison) {
  if (comparison.runs.front().has_failed)
    return fmt::format("the baseline, {}, failed, so choose another run as the baseline",
                       short_name(comparison, 0));
  std::vector<std::string> failed;
  for (std::size_t run = 1; run < comparison.runs.size(); ++run) {
    if (comparison.runs[run].has_failed) failed.push_back(short_name(comparison, run));
  }
  if (failed.empty()) return headline_of_sound_runs(comparison);
  const std::string failures = fmt::format("{} failed, and cannot be ranked", fmt::join(failed, ", "));
  return failed.size() + 1 == comparison.runs.size() ? failures
                                                     : headline_of_sound_runs(comparison) + "; " + failures;
}

std::string signed_duration(double time) { return (time > 0 ? "+" : "") + duration_text(std::llround(time)); }

std::string series_text(const MessageKind& kind) {
  return fmt::format("{}{}", name_of(kind.op), kind.ranks ? " on " + counted(*kind.ranks, "rank") : "");
}

std::vector<std::string> winners_by_size(const Comparison& comparison) {
  std::vector<std::string> lines;
  for (auto first = comparison.by_size.begin(); first != comparison.by_size.end();) {
    const auto end = std::find_if(first, comparison.by_size.end(), [first](const SizeResult& each) {
      return each.kind.op != first->kind.op || each.kind.ranks != first->kind.ranks;
    });
    lines.push_back(fmt::format("{}: {}.", series_text(first->kind), winners_in({first, end}, comparison)));
    first = end;
  }
  return lines;
}

std::vector<std::string> choice_text(const Comparison& comparison) {
  const JobChoice& choice = *comparison.for_job;
  if (!choice.best) return {"Use none of them: every benchmark failed."};
  std::vector<std::string> lines = advice_for_job(comparison, *choice.best);
  if (choice.extrapolated_share >= 0.1) {
    lines.push_back(
        fmt::format("This is an extrapolation: {} of that traffic has a message size or a number of ranks "
                    "that was not benchmarked, where another setting may win. Benchmark from {} to {}, on as "
                    "many ranks as the job has.",
                    percent_text(choice.extrapolated_share), bytes_text(choice.sizes.start),
                    bytes_text(choice.sizes.end)));
  }
  if (choice.covered_share < 0.95) {
    lines.push_back(
        fmt::format("{} of the job's transfer time is in collectives of unknown size or of a kind that was "
                    "not benchmarked, and is assumed not to change.",
                    percent_text(1 - choice.covered_share)));
  }
  return lines;
}

std::string name_text(const PartChange& change) {
  if (change.aspect == Aspect::kernel) return short_kernel_name(change.name);
  if (change.aspect > Aspect::activity) return change.name;
  if (change.name == name_of(RunPart::thrown_away)) return part_text(RunPart::thrown_away);
  std::string name = change.name;
  std::ranges::replace(name, '_', ' ');
  return name;
}

std::string explanation_of(const ComparedRun& run, const Comparison& comparison) {
  if (run.verdict == RatioVerdict::baseline) return {};
  const ComparedRun& baseline = comparison.runs.front();
  const double whole = run.changes_of_whole_trace ? total_of(run, &PartChange::before)
                                                  : static_cast<double>(baseline.step_time.value_or(0));
  std::vector<std::string> words;
  std::vector<std::string> losses;
  for (const PartChange& each : run.changes) {
    if (each.aspect > Aspect::activity || std::abs(each.change()) < 0.01 * whole) continue;
    (each.aspect == Aspect::loss ? losses : words)
        .push_back(name_text(each) + " " + signed_duration(each.change()));
  }
  // A pause also shows as idle time or as waiting, so the two lists do not add up.
  if (!losses.empty() && !words.empty())
    words.back() += fmt::format(" (these include {})", fmt::join(losses, ", "));
  if (words.empty()) words = std::move(losses);
  if (differ(run.figures.busbw, baseline.figures.busbw, 0.1)) {
    words.push_back(
        fmt::format("busbw {} vs {}", rate_text(*run.figures.busbw), rate_text(*baseline.figures.busbw)));
  }
  const auto& [skipped, skipped_before] =
      std::pair(run.figures.skipped_share, baseline.figures.skipped_share);
  if (skipped && skipped_before && std::abs(*skipped - *skipped_before) >= 0.005) {
    words.push_back(
        fmt::format("{} of steps skipped vs {}", percent_text(*skipped), percent_text(*skipped_before)));
  }
  if (differ(run.figures.replays_per_step, baseline.figures.replays_per_step, 0.2)) {
    words.push_back(fmt::format("{:.2f} replays per step vs {:.2f}", *run.figures.replays_per_step,
                                *baseline.figures.replays_per_step));
  }
  std::string parts = fmt::to_string(fmt::join(words, ", "));
  if (!run.line) return parts;
  return fmt::format("{}{}{} {}", parts, parts.empty() ? "" : "; ",
                     signed_duration(static_cast<double>(run.line->time)), line_text(*run.line));
}

std::string_view id_of(const ComparisonWarning& warning) { return std::visit(WarningId{}, warning.cause); }

std::string message_of(const ComparisonWarning& warning, const Comparison& comparison) {
  return std::visit(WarningWriter{comparison.runs[warning.run], comparison.runs.front(), comparison},
                    warning.cause);
}

}  // namespace ampscope::reports
