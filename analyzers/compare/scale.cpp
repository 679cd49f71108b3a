#include "analyzers/compare/scale.hpp"

#include <algorithm>
#include <set>

namespace ampscope {
namespace {

bool holds_for_all_runs(const std::vector<Contender>& contenders, auto condition) {
  return std::ranges::all_of(
      contenders, [&condition](const Contender& each) { return std::ranges::all_of(each.runs, condition); });
}

/// Those that the baseline shares with any other. One that failed has a say only if no sound one has.
std::vector<MessageKind> kinds_to_rank_by(const std::vector<Contender>& contenders) {
  std::set<MessageKind> kinds;
  for (const bool failed : {false, true}) {
    for (std::size_t index = 1; index < contenders.size(); ++index) {
      if (has_failed(contenders[index]) != failed) continue;
      for (const MessageKind& kind : shared_kinds(contenders[index], contenders.front())) kinds.insert(kind);
    }
    if (!kinds.empty()) break;
  }
  if (contenders.size() == 1) return shared_kinds(contenders.front(), contenders.front());
  return {kinds.begin(), kinds.end()};
}

/// One that died before its first result has no times, and is a benchmark all the same.
bool is_benchmark(const RunProfile& run) {
  return !run.benchmark.empty() ||
         std::ranges::count(run.alarms, FindingId::benchmark_failed, &Finding::id) > 0;
}

/// A run with no cost at all has no say in it.
CostUnit common_unit(const std::vector<Contender>& contenders) {
  const auto counts = [](CostUnit unit) {
    return [unit](const RunProfile& run) { return run.costs.by_unit.contains(unit); };
  };
  for (const CostUnit unit : {CostUnit::token, CostUnit::sample}) {
    const auto agrees = [&](const RunProfile& run) { return run.costs.by_unit.empty() || counts(unit)(run); };
    if (holds_for_all_runs(contenders, agrees) && !holds_for_all_runs(contenders, std::not_fn(counts(unit))))
      return unit;
  }
  return CostUnit::step;
}

}  // namespace

bool applies_nothing(const Contender& contender) {
  return std::ranges::any_of(contender.runs, [](const RunProfile& run) { return run.costs.applies_nothing; });
}

bool has_failed(const Contender& contender) {
  return std::ranges::any_of(contender.runs, [](const RunProfile& run) {
    return std::ranges::count(run.alarms, Severity::critical, &Finding::severity) > 0;
  });
}

std::vector<MessageKind> shared_kinds(const Contender& one, const Contender& other) {
  std::vector<MessageKind> kinds;
  for (const auto& entry : one.runs.front().benchmark) {
    const auto has_it = [&entry](const RunProfile& run) { return run.benchmark.contains(entry.first); };
    if (std::ranges::all_of(one.runs, has_it) && std::ranges::all_of(other.runs, has_it))
      kinds.push_back(entry.first);
  }
  return kinds;
}

std::vector<Benchmark> benchmarks_of(const std::vector<Contender>& contenders) {
  if (!holds_for_all_runs(contenders, is_benchmark)) return {};
  std::vector<Benchmark> benchmarks;
  for (const Contender& contender : contenders) {
    std::vector<const Benchmark*> repeats;
    repeats.reserve(contender.runs.size());
    for (const RunProfile& run : contender.runs) repeats.push_back(&run.benchmark);
    benchmarks.push_back(mean_benchmark(repeats));
  }
  return benchmarks;
}

Scale Scale::of_median_step() {
  Scale scale;
  scale.weigh_ = [](const RunProfile& run) { return run.estimate; };
  return scale;
}

Scale Scale::of_mean_message(std::vector<MessageKind> kinds) {
  Scale scale;
  scale.unit_ = CostUnit::message;
  scale.sizes_ = kinds.size();
  scale.weigh_ = [kinds = std::move(kinds)](const RunProfile& run) {
    const auto is_measured = [&run](const MessageKind& kind) { return run.benchmark.contains(kind); };
    return !kinds.empty() && std::ranges::all_of(kinds, is_measured)
               ? std::optional(mean_message(run.benchmark, kinds))
               : std::nullopt;
  };
  return scale;
}

Scale Scale::of_cost(const std::vector<Contender>& contenders, const Figures* job) {
  Scale scale;
  if (benchmarks_of(contenders).empty()) {
    scale.unit_ = common_unit(contenders);
    scale.weigh_ = [unit = scale.unit_](const RunProfile& run) {
      const auto found = run.costs.by_unit.find(unit);
      return found != run.costs.by_unit.end() ? std::optional(found->second) : std::nullopt;
    };
    return scale;
  }
  if (job == nullptr) return of_mean_message(kinds_to_rank_by(contenders));
  scale.unit_ = CostUnit::message;
  std::vector<Benchmark> every_run;
  for (const Contender& contender : contenders) {
    for (const RunProfile& run : contender.runs) every_run.push_back(run.benchmark);
  }
  scale.messages_ = std::make_shared<JobMessages>(*job, every_run);
  scale.weigh_ = [messages = scale.messages_](const RunProfile& run) {
    return messages->empty() ? std::nullopt : std::optional(messages->time_on(run.benchmark));
  };
  return scale;
}

std::optional<Estimate> Scale::estimate_of(const Contender& contender) const {
  std::vector<Estimate> estimates;
  for (const RunProfile& run : contender.runs) {
    const std::optional<Estimate> own = weigh_(run);
    if (own) estimates.push_back(*own);
    // Leaving out a repeat that trained nothing would flatter the others.
    if (!own && run.costs.applies_nothing) return std::nullopt;
  }
  return estimates.empty() ? std::nullopt : std::optional(combine_runs(estimates));
}

std::optional<Ratio> Scale::ratio(const Contender& contender, const Contender& baseline,
                                  const Judging& judging, std::size_t rivals) const {
  if (unit_ != CostUnit::message || messages_) return weighed_ratio(contender, baseline, judging, rivals);
  // The sizes that a third run lacks must not change the ratio of these two.
  return of_mean_message(shared_kinds(contender, baseline))
      .weighed_ratio(contender, baseline, judging, rivals);
}

std::optional<Ratio> Scale::weighed_ratio(const Contender& contender, const Contender& baseline,
                                          const Judging& judging, std::size_t rivals) const {
  const std::optional<Estimate> own = estimate_of(contender);
  const std::optional<Estimate> theirs = estimate_of(baseline);
  if (!own || !theirs) return std::nullopt;
  if (!judging.sequential) return ratio_of(*own, *theirs);

  // What the machine's speed does from round to round, it does to both runs of a pair.
  std::vector<double> log_ratios;
  for (const RunProfile& run : contender.runs) {
    const auto partner = std::ranges::find(baseline.runs, run.round, &RunProfile::round);
    const std::optional<Estimate> one = weigh_(run);
    const std::optional<Estimate> other = partner != baseline.runs.end() ? weigh_(*partner) : std::nullopt;
    if (one && other) log_ratios.push_back(one->log_time - other->log_time);
  }
  if (log_ratios.empty()) return Ratio{ratio_of(*own, *theirs).value};
  constexpr double kRisk = 0.05;
  return sequential_ratio(log_ratios, kRisk / static_cast<double>(rivals));
}

}  // namespace ampscope
