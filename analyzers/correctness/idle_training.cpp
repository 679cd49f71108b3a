// Gradients are seen on sampled steps only, and an expert may get one on any other. So a weight counts as
// idle only if its digest has also stayed the same from the first sample to the last.
#include "analyzers/correctness/idle_training.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "analyzers/base/statistics.hpp"
#include "analyzers/correctness/module_names.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

/// How the hook's name begins for a weight that only an optimizer holds.
constexpr std::string_view kInNoModel = "(weight ";

/// A parameter on one rank, over the samples in which it was trainable.
struct History {
  const Parameter* parameter = nullptr;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  Hash weight = 0;
  bool changed = false;
  bool had_gradient = false;
  bool had_zeros = false;
  bool had_none = false;

  bool is_long() const { return last_step - first_step >= kStepsWithoutTraining; }
};

std::map<int, History> histories_of(const Fingerprints& own) {
  std::map<int, History> all;
  for (const WeightDigests& sample : own.weights) {
    if (sample.at_checkpoint) continue;
    for (const auto& [parameter, weight, gradient] : own.digested(&sample)) {
      if (!weight || !parameter->trainable || parameter->elements <= 0) continue;
      History& history =
          all.try_emplace(parameter->index, History{parameter, sample.step, sample.step, *weight})
              .first->second;
      history.parameter = parameter;
      history.last_step = sample.step;
      history.changed = history.changed || weight != history.weight;
      history.had_gradient = history.had_gradient || gradient > 0;
      history.had_zeros = history.had_zeros || gradient == 0;
      history.had_none = history.had_none || gradient == kNoGradient;
    }
  }
  return all;
}

/// The same for the like parts of a list or a dictionary of modules, such as a layer's experts.
std::string likeness_of(const Parameter& parameter) {
  std::string name = parameter.name;
  std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return name;
}

/// Why each of a rank's weights is idle, if it is.
class Judge {
 public:
  explicit Judge(const std::map<int, History>& histories) {
    for (const auto& [index, each] : histories) {
      if (each.changed) trains_.insert(likeness_of(*each.parameter));
      has_master_copies_ =
          has_master_copies_ || (each.changed && each.had_gradient && !each.parameter->in_optimizer);
      has_only_zeros_ = has_only_zeros_ && !each.had_gradient;
    }
  }

  std::optional<Cause> cause_of(const History& history) const {
    const Parameter& parameter = *history.parameter;
    if (!history.is_long()) return std::nullopt;
    // Weight decay moves the weights of a model whose gradients are all zeroed before the update.
    if (has_only_zeros_ && history.had_zeros && parameter.in_optimizer) return Cause::no_gradient;
    if (history.changed) return std::nullopt;
    if (history.had_gradient && parameter.in_optimizer) {
      // Where nothing moves, skipped steps or a rate of 0 have their own finding.
      return trains_.empty() ? std::nullopt : std::optional(Cause::unknown);
    }
    // A master copy may move for a long time before its weight in bf16 does.
    if (history.had_gradient)
      return has_master_copies_ ? std::nullopt : std::optional(Cause::not_in_optimizer);
    // An expert that gets no token is either not called, or called with none and gets zeros.
    const bool is_unused_branch =
        (!parameter.ran || history.had_zeros) && trains_.contains(likeness_of(parameter));
    const bool lacks_gradient = history.had_none || history.had_zeros;
    return parameter.in_optimizer && lacks_gradient && !is_unused_branch ? std::optional(Cause::no_gradient)
                                                                         : std::nullopt;
  }

 private:
  std::set<std::string> trains_;
  bool has_master_copies_ = false;
  bool has_only_zeros_ = true;
};

/// A parameter over all the ranks that hold it. It is idle only if it is so on each.
struct Verdict {
  std::size_t order = 0;
  std::optional<Cause> cause;
  double elements = 0;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
};

std::optional<IdleWeights> idle_for(Cause cause, const std::map<std::string, Verdict>& verdicts) {
  IdleWeights idle{.cause = cause};
  std::map<std::size_t, std::string> in_order;
  std::set<std::string> names;
  double elements = 0;
  for (const auto& [name, verdict] : verdicts) {
    names.insert(name);
    elements += verdict.elements;
    if (verdict.cause != cause) continue;
    in_order[verdict.order] = name;
    idle.share += verdict.elements;
    idle.first_step = std::max(idle.first_step, verdict.first_step);
    idle.last_step = std::max(idle.last_step, verdict.last_step);
  }
  if (in_order.empty()) return std::nullopt;
  for (const auto& [order, name] : in_order) idle.parameters.push_back(name);
  idle.modules = outermost_modules(idle.parameters, names);
  idle.share /= elements;
  return idle;
}

void find_idle_weights(const Run& run, TrainingCheck& check) {
  std::map<std::string, Verdict> verdicts;
  for (const Rank& rank : run.traced_ranks()) {
    const std::map<int, History> histories = histories_of(rank.numerics.fingerprints);
    const Judge judge(histories);
    for (const auto& [index, history] : histories) {
      const std::optional<Cause> cause = judge.cause_of(history);
      const Verdict first{verdicts.size(), cause, 0, history.first_step, history.last_step};
      Verdict& verdict = verdicts.try_emplace(history.parameter->name, first).first->second;
      if (verdict.cause != cause) verdict.cause.reset();
      verdict.elements += static_cast<double>(history.parameter->elements);
      check.follows_weights = check.follows_weights || history.is_long();
    }
  }
  // A layer that was replaced leaves its old weights in the optimizer, and that is the same mistake.
  if (idle_for(Cause::not_in_optimizer, verdicts))
    std::erase_if(verdicts, [](const auto& each) { return each.first.starts_with(kInNoModel); });
  for (const Cause cause : {Cause::no_gradient, Cause::not_in_optimizer, Cause::unknown}) {
    if (auto idle = idle_for(cause, verdicts)) check.idle.push_back(std::move(*idle));
  }
}

/// One optimizer's updates on one rank.
struct Updates {
  std::int64_t applied = 0;
  std::int64_t kept = 0;
  bool were_zeroed = false;
  std::int64_t at_zero = 0;  ///< The last ones, in a row.
  std::int64_t zero_from = 0;
};

std::map<int, Updates> updates_of(const Rank& rank) {
  std::map<int, Updates> by_optimizer;
  for (const Update& update : rank.updates) {
    Updates& own = by_optimizer[update.scaler];
    own.kept += update.gradients_kept == true ? 1 : 0;
    own.were_zeroed = own.were_zeroed || update.gradients_kept == false;
    // A schedule may wait while a scaler skips the first steps.
    if (update.outcome != Outcome::applied || !update.step) continue;
    ++own.applied;
    if (own.at_zero == 0) own.zero_from = *update.step;
    own.at_zero = update.learning_rate == 0.0 ? own.at_zero + 1 : 0;
  }
  return by_optimizer;
}

/// A log rounds its rate, so only recordings are judged.
void check_updates(const Run& run, TrainingCheck& check) {
  for (const Rank& rank : run.traced_ranks()) {
    const std::map<int, Updates> all = updates_of(rank);
    for (const auto& [scaler, own] : all) {
      const std::optional<int> optimizer = all.size() > 1 ? std::optional(scaler) : std::nullopt;
      if (own.kept >= kLastingStreak && !own.were_zeroed && !check.gradients_kept)
        check.gradients_kept = {optimizer, own.kept};
      if (own.at_zero < kStepsWithoutTraining || share(own.at_zero, own.applied) < kShareAtZeroRate) continue;
      if (!check.zero_rate) check.zero_rate = {optimizer, own.zero_from, own.at_zero};
      if (check.zero_rate->optimizer == optimizer) check.zero_rate->ranks.push_back(rank.number);
    }
  }
  if (check.zero_rate && check.zero_rate->ranks.size() == run.traced_ranks().size())
    check.zero_rate->ranks.clear();
}

}  // namespace

TrainingCheck check_training(const Run& run) {
  TrainingCheck check;
  find_idle_weights(run, check);
  check_updates(run, check);
  return check;
}

}  // namespace ampscope
