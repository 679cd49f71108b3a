#include "analyzers/cross_rank/checkpoints.hpp"

#include <algorithm>
#include <ranges>
#include <set>

namespace ampscope {
namespace {

/// Frozen weights are the same in every checkpoint and in a job that begins anew, so they do not count.
bool has_trained_weights_of(const WeightsByName& saved, const WeightsByName& initial,
                            const WeightsByName& later) {
  return std::ranges::any_of(saved, [&](const auto& each) {
    const auto first = initial.find(each.first);
    const auto loaded = later.find(each.first);
    return first != initial.end() && first->second != each.second && loaded != later.end() &&
           loaded->second == each.second;
  });
}

std::set<std::string_view> names_of(const Fingerprints& own) {
  std::set<std::string_view> names;
  for (const Parameter& each : own.parameters) names.insert(each.name);
  return names;
}

}  // namespace

WeightsByName weights_by_name(const Fingerprints& own, const WeightDigests* sample) {
  WeightsByName weights;
  for (const DigestedParameter& each : own.digested(sample)) {
    if (each.weight) weights[{each.parameter->name, each.parameter->elements}] = *each.weight;
  }
  return weights;
}

WeightsByName first_weights_of(const Fingerprints& own) { return weights_by_name(own, own.first_weights()); }

std::int64_t own_start_of(const Fingerprints& own) {
  const TrainingState* first = own.first_state();
  if (first == nullptr) return 0;
  // get_state_dict() runs one step to make a new optimizer's state.
  const std::int64_t counted = first->optimizer_steps > 1 ? *first->optimizer_steps : 0;
  return std::min(first->job_step > 0 ? *first->job_step : counted, kHighestStep);
}

const TrainingState* checkpoint_loaded(const Fingerprints& earlier, const Fingerprints& later) {
  const TrainingState* loaded = later.first_state();
  // A framework that counts from 0 with a new optimizer means to start anew, as for fine-tuning.
  if (loaded == nullptr || (loaded->job_step == 0 && !(loaded->optimizer_steps > 1))) return nullptr;
  const WeightsByName initial = first_weights_of(earlier);
  const WeightsByName own = first_weights_of(later);
  const TrainingState* best = nullptr;
  std::tuple<bool, bool, bool> best_evidence;
  for (const WeightDigests& sample : earlier.weights) {
    const TrainingState* saved = sample.at_checkpoint ? earlier.checkpoint_at(sample.step) : nullptr;
    if (saved == nullptr) continue;
    const std::tuple evidence{
        loaded->optimizer_steps > 1 && loaded->optimizer_steps == saved->optimizer_steps,
        has_trained_weights_of(weights_by_name(earlier, &sample), initial, own),
        loaded->schedule_steps > 0 && loaded->schedule_steps == saved->schedule_steps};
    if (evidence != std::tuple(false, false, false) && evidence >= best_evidence)
      std::tie(best, best_evidence) = std::pair(saved, evidence);
  }
  // An optimizer that has counted further than this one was saved by a checkpoint that was not sampled.
  const bool is_contradicted = best != nullptr && loaded->optimizer_steps > 1 && !std::get<0>(best_evidence);
  return is_contradicted ? nullptr : best;
}

bool continues(const Fingerprints& earlier, const Fingerprints& later) {
  return !earlier.parameters.empty() && names_of(earlier) == names_of(later) &&
         (own_start_of(later) > own_start_of(earlier) || checkpoint_loaded(earlier, later) != nullptr);
}

}  // namespace ampscope
