#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

/// In the usual step of the usual rank: on a GPU with no cause, and on a CPU outside every phase.
Nanoseconds idle_without_cause(const Figures& figures) {
  std::vector<Nanoseconds> times;
  for (const LaneResult& each : figures.lanes) {
    if (!each.lane->device || !each.steps) continue;
    const auto other = idle_time(*each.rank, *each.lane, IdleCause::other);
    times.push_back(other ? other->p50 : each.steps->idle.p50);
  }
  if (!times.empty()) return *lower_median(times);
  const auto& usual = figures.run_time->usual_step;
  return usual ? std::min(usual->phases[Phase::outside], usual->idle) : figures.summary.split->idle.p50;
}

}  // namespace

std::vector<Unexplained> find_unexplained(const Figures& figures, const Findings& findings) {
  if (!figures.run_time) return {};
  const auto cost_of = [&findings](std::initializer_list<FindingId> ids) {
    Nanoseconds cost = 0;
    for (const Finding& each : findings) cost += std::ranges::count(ids, each.id) * each.run_cost.value_or(0);
    return cost;
  };
  std::vector<Unexplained> open;
  const auto add = [&open](Unexplained::Kind kind, Nanoseconds time, Nanoseconds whole) {
    if (share(time, whole) >= thresholds::kLargeShare) open.push_back({kind, share(time, whole)});
  };
  const auto has = [&findings](auto holds) { return std::ranges::any_of(findings, holds); };
  using enum FindingId;

  const RunTime& run_time = *figures.run_time;
  Nanoseconds lost = run_time.parts[RunPart::stalls];
  for (const Cause cause : {Cause::checkpoint, Cause::evaluation, Cause::garbage_collection})
    lost += run_time.losses.contains(cause) ? run_time.losses.at(cause).time : 0;
  Nanoseconds held_up = cost_of({stalls, slowdown});
  // The stalls and slowdowns that follow from slow input have handed their cost over to it.
  if (has([](const Finding& each) { return each.follows_from == slow_input; }))
    held_up += cost_of({slow_input});
  if (!has([](const Finding& each) { return each.id == hang; }))
    add(Unexplained::Kind::slow_steps, lost - held_up - cost_of({uneven_experts, recompiles}),
        run_time.working_time);
  if (!has([](const Finding& each) { return entry_of(each.id).needs == Needs::outcomes; }))
    add(Unexplained::Kind::thrown_away, run_time.parts[RunPart::thrown_away], run_time.working_time);

  const auto& split = figures.summary.split;
  if (!split) return open;
  if (figures.exposure && !figures.pipeline) {
    const Nanoseconds named =
        (held_up + cost_of({straggler, uneven_experts, slow_link})) / run_time.steps_after_warm_up;
    add(Unexplained::Kind::waiting, figures.exposure->wait.value_or(0) - named, split->duration.mean);
  }
  add(Unexplained::Kind::idle, idle_without_cause(figures), split->duration.p50);
  add(Unexplained::Kind::copies, split->exposed_copy.p50, split->duration.p50);
  return open;
}

}  // namespace ampscope
