#include "analyzers/process/evaluations.hpp"

#include <algorithm>
#include <optional>
#include <set>

namespace ampscope {
namespace {

using Models = std::set<StringId>;

bool is_undecided(const ModelCall& call) { return !call.gradients && !call.in_phase; }

/// Whether a model that learns was switched to eval() for this call.
bool is_switched(const ModelCall& call, const Models& trained) {
  return is_undecided(call) && call.eval_mode && trained.contains(call.model);
}

Models trained_models(const std::vector<StepCalls>& steps) {
  Models trained;
  for (const StepCalls& calls : steps) {
    for (const ModelCall& call : calls) {
      if (call.gradients && call.has_weights && !call.eval_mode) trained.insert(call.model);
    }
  }
  return trained;
}

/// The first step lacks what came before its first pass with gradients, so it counts only in a short run.
std::optional<std::ptrdiff_t> switches_in_every_step(const std::vector<StepCalls>& steps,
                                                     const Models& trained) {
  std::optional<std::ptrdiff_t> fewest;
  for (std::size_t step = steps.size() > 3 ? 1 : 0; step + 1 < steps.size(); ++step) {
    const auto count =
        std::ranges::count_if(steps[step], [&](const ModelCall& call) { return is_switched(call, trained); });
    fewest = std::min(count, fewest.value_or(count));
  }
  return fewest;
}

void add_undecided(const StepCalls& calls, Models& models) {
  for (const ModelCall& call : calls) {
    if (is_undecided(call)) models.insert(call.model);
  }
}

/// The models that a step may call without gradients as a matter of routine.
Models expected_in(const std::vector<StepCalls>& steps, std::size_t step) {
  Models models;
  add_undecided(steps[step == 0 ? 0 : step - 1], models);
  // A frozen encoder's call for the first step came before the process was known to train.
  if (step == 1 && steps.size() > 2) add_undecided(steps[2], models);
  if (step < 2) return models;
  // Two steps in a row are no routine yet: an epoch may end one step after a scheduled evaluation.
  Models in_a_third;
  add_undecided(steps[step - 2], in_a_third);
  if (step + 1 < steps.size()) add_undecided(steps[step + 1], in_a_third);
  std::erase_if(models, [&](StringId model) { return !in_a_third.contains(model); });
  return models;
}

}  // namespace

std::vector<std::vector<bool>> find_evaluations(const std::vector<StepCalls>& steps) {
  const Models trained = trained_models(steps);
  const std::optional<std::ptrdiff_t> usual_switches = switches_in_every_step(steps, trained);
  std::vector<std::vector<bool>> evaluations(steps.size());
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const Models expected = expected_in(steps, step);
    std::ptrdiff_t switches = 0;
    int in_a_row = 0;
    for (const ModelCall& call : steps[step]) {
      if (call.gradients) in_a_row = 0;
      if (is_undecided(call)) ++in_a_row;
      if (usual_switches && is_switched(call, trained)) {
        evaluations[step].push_back(++switches > *usual_switches);
      } else {
        evaluations[step].push_back(is_undecided(call) && !expected.contains(call.model) &&
                                    (in_a_row > 2 || (call.eval_mode && call.has_weights)));
      }
    }
  }
  return evaluations;
}

}  // namespace ampscope
