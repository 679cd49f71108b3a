#include "analyzers/process/outcomes.hpp"

#include <algorithm>
#include <span>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

std::span<const RoleRange> starting_in(const ProcessTrace& trace, RangeRole role, Interval window) {
  const std::vector<RoleRange>& ranges = trace.ranges[role];
  const auto start = [](const RoleRange& range) { return range.time.start; };
  const auto first = std::ranges::lower_bound(ranges, window.start, {}, start);
  return {first, std::ranges::lower_bound(first, ranges.end(), window.end, {}, start)};
}

/// Optimizers that take found_inf to the GPU are called on skipped steps too.
bool may_skip_on_the_device(const ProcessTrace& trace, const RoleRange& optimizer) {
  return !starting_in(trace, RangeRole::fused_optimizer, optimizer.time).empty() ||
         contains(trace.strings[optimizer.name], "Fused");
}

/// The most optimizer calls that any step has, by its number of gradient checks.
using OptimizerCounts = std::map<std::size_t, std::size_t>;

OptimizerCounts count_optimizers(const ProcessTrace& trace, const std::vector<Step>& steps) {
  OptimizerCounts counts;
  for (const Step& step : steps) {
    const auto checks = starting_in(trace, RangeRole::unscale, step.host);
    const auto updates = starting_in(trace, RangeRole::scale_update, step.host);
    if (checks.empty() || updates.empty()) continue;
    const Interval decision{checks.front().time.start, updates.back().time.start};
    std::size_t& most = counts[checks.size()];
    most = std::max(most, starting_in(trace, RangeRole::optimizer_step, decision).size());
  }
  return counts;
}

/// GradScaler checks the gradients, reads found_inf on the host, calls the optimizer only if they are
/// finite, and updates the scale.
Outcome outcome_under_grad_scaler(const ProcessTrace& trace, Interval window, const OptimizerCounts& counts) {
  const auto checks = starting_in(trace, RangeRole::unscale, window);
  const auto updates = starting_in(trace, RangeRole::scale_update, window);
  if (checks.empty() || updates.empty()) return Outcome::unknown;
  const Interval decision{checks.front().time.start, updates.back().time.start};
  // Two whole updates in one step may have ended differently.
  if (updates.back().time.start > updates.front().time.end) return Outcome::unknown;

  const auto optimizers = starting_in(trace, RangeRole::optimizer_step, decision);
  for (const RoleRange& optimizer : optimizers) {
    const bool host_decided =
        !starting_in(trace, RangeRole::read_scalar, {decision.start, optimizer.time.start}).empty();
    if (!host_decided || !starting_in(trace, RangeRole::fused_optimizer, optimizer.time).empty())
      return Outcome::unknown;
  }
  // Each optimizer has its own checks, and is skipped on its own.
  if (!optimizers.empty())
    return checks.size() > 1 && optimizers.size() < counts.at(checks.size()) ? Outcome::skipped
                                                                             : Outcome::applied;
  return starting_in(trace, RangeRole::read_scalar, decision).empty() ? Outcome::unknown : Outcome::skipped;
}

std::vector<Update> infer_updates(const ProcessTrace& trace, const std::vector<Step>& steps,
                                  QualityNotes& notes) {
  const bool has_scaler =
      !trace.ranges[RangeRole::unscale].empty() || !trace.ranges[RangeRole::scale_update].empty();
  if (trace.ranges[RangeRole::optimizer_step].empty() && !has_scaler) return {};
  // PyTorch annotates its optimizers in every release that names autograd's functions this way. In an
  // older trace with neither, a skip cannot be told from an optimizer that is not annotated.
  const bool optimizers_show =
      !trace.ranges[RangeRole::optimizer_step].empty() || !trace.phase(Phase::backward).empty();

  const OptimizerCounts counts = count_optimizers(trace, steps);
  std::vector<Update> updates;
  std::int64_t inferred = 0;
  std::int64_t unknown = 0;
  for (const Step& step : steps) {
    if (step.cut_short) continue;
    Outcome outcome = Outcome::unknown;
    const auto optimizers = starting_in(trace, RangeRole::optimizer_step, step.host);
    if (has_scaler) {
      outcome = outcome_under_grad_scaler(trace, step.host, counts);
      if (outcome == Outcome::skipped && !optimizers_show) outcome = Outcome::unknown;
    } else if (!optimizers.empty() && std::ranges::none_of(optimizers, [&](const RoleRange& each) {
                 return may_skip_on_the_device(trace, each);
               })) {
      outcome = Outcome::applied;
    }
    ++(outcome == Outcome::unknown ? unknown : inferred);
    updates.push_back({.order = step.host.end, .step = step.number, .outcome = outcome});
  }
  notes.add("outcomes_inferred", inferred);
  notes.add("outcomes_unknown", unknown);
  return updates;
}

}  // namespace

std::vector<Update> settle_updates(std::vector<Update> reported, const ProcessTrace& trace,
                                   const StepTiling& tiling, QualityNotes& notes) {
  if (reported.empty()) return infer_updates(trace, tiling.steps, notes);
  if (!std::ranges::is_sorted(reported, {}, &Update::order))
    std::ranges::stable_sort(reported, {}, &Update::order);
  if (tiling.numbers_replaced) {
    for (Update& update : reported) update.step.reset();
  }
  return reported;
}

std::vector<Step> with_outcomes(std::vector<Step> steps, const std::vector<Update>& updates) {
  // For each step and scaler, the last attempt.
  std::map<std::pair<std::int64_t, int>, const Update*> last;
  for (const Update& update : updates) {
    if (!update.step) continue;
    const Update*& kept = last[{*update.step, update.scaler}];
    if (kept == nullptr || update.attempt >= kept->attempt) kept = &update;
  }
  for (Step& step : steps) {
    bool first = true;
    for (auto entry = last.lower_bound({step.number, std::numeric_limits<int>::min()});
         entry != last.end() && entry->first.first == step.number; ++entry, first = false) {
      const Update& update = *entry->second;
      const Outcome outcome = update.outcome == Outcome::replayed ? Outcome::unknown : update.outcome;
      // A step counts as applied only if every optimizer applied it.
      if (first || outcome == Outcome::skipped || step.outcome == Outcome::applied) step.outcome = outcome;
      step.replays = std::max(step.replays, update.attempt);
      if (!step.loss_scale) step.loss_scale = update.scale;
      if (!step.loss) step.loss = update.loss;
      if (!step.learning_rate) step.learning_rate = update.learning_rate;
    }
  }
  return steps;
}

}  // namespace ampscope
