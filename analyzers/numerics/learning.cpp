#include "analyzers/numerics/learning.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/numerics/log_verdict.hpp"

namespace ampscope {
namespace {

using Ranks = std::span<const Rank>;
using StepKey = std::pair<int, std::int64_t>;  // The scaler and the step.

bool counts(const Update& update) { return update.step && update.outcome != Outcome::replayed; }

/// A profiler's trace has outcomes and no values, which the rank's log may have.
const std::vector<Update>& updates_with_values(const Rank& rank) {
  const auto values = [](const std::vector<Update>& updates) {
    return std::ranges::count_if(updates, [](const Update& each) { return each.loss || each.gradient_norm; });
  };
  const std::vector<Update>* fullest = &rank.updates;
  for (const Log& log : rank.logs) {
    if (values(log.updates) > values(*fullest)) fullest = &log.updates;
  }
  return *fullest;
}

/// Logs that name no rank may as well be those of a job and of its resumptions.
bool is_one_history(const Run& run) {
  return run.traced_ranks().empty() && std::ranges::any_of(run.ranks, [](const Rank& rank) {
           return rank.logs.size() > 1 || rank.process().rank_source == RankSource::order;
         });
}

void add_curves(std::vector<Curve>& curves, RankNumber rank, const std::vector<Update>& updates,
                auto value_of) {
  std::map<int, std::vector<Reading>> by_scaler;
  for (const Update& update : updates) {
    const std::optional<double> value = counts(update) ? value_of(update) : std::nullopt;
    if (!value) continue;
    std::vector<Reading>& readings = by_scaler[update.scaler];
    // A job that resumes from a checkpoint takes back the steps that came after it.
    while (!readings.empty() && readings.back().step >= *update.step) readings.pop_back();
    readings.push_back({*update.step, *value, update.outcome == Outcome::applied});
  }
  for (auto& [scaler, readings] : by_scaler) curves.push_back({rank, scaler, std::move(readings)});
}

/// A step that lacks a rank's part has no norm: a part alone reads too low.
std::map<StepKey, double> join_parts(const Run& run, Ranks ranks) {
  std::map<StepKey, std::pair<double, int>> sums;
  for (const Rank& rank : ranks) {
    for (const Update& update : rank.updates) {
      if (!counts(update) || !update.gradient_norm || !update.norm_is_part) continue;
      auto& [squares, parts] = sums[{update.scaler, *update.step}];
      squares += *update.gradient_norm * *update.gradient_norm;
      ++parts;
    }
  }
  std::map<StepKey, double> norms;
  for (const auto& [key, sum] : sums) {
    if (sum.second == run.world_size || !std::isfinite(sum.first)) norms[key] = std::sqrt(sum.first);
  }
  return norms;
}

/// The ranks' losses of one step, added up.
struct WeightedLoss {
  double sum = 0;
  double weight = 0;
  bool applied = false;
};

/// The weighted mean over the ranks that have a loss, which in a pipeline are those of the last stage.
std::vector<Reading> mean_over_ranks(Ranks ranks, int scaler) {
  std::map<std::int64_t, WeightedLoss> steps;
  for (const Rank& rank : ranks) {
    std::map<std::int64_t, const Update*> own;
    for (const Update& update : updates_with_values(rank)) {
      if (!counts(update) || !update.loss || update.scaler != scaler) continue;
      own.erase(own.lower_bound(*update.step), own.end());
      own[*update.step] = &update;
    }
    for (const auto& [step, update] : own) {
      // A rank whose labels are all masked has no loss to add.
      if (update->loss_weight == 0) continue;
      WeightedLoss& total = steps[step];
      total.sum += *update->loss * update->loss_weight;
      total.weight += update->loss_weight;
      total.applied = total.applied || update->outcome == Outcome::applied;
    }
  }
  std::vector<Reading> readings;
  readings.reserve(steps.size());
  for (const auto& [step, total] : steps) readings.push_back({step, total.sum / total.weight, total.applied});
  return readings;
}

std::string given_name(const Run& run, int scaler) {
  for (const Rank& rank : run.ranks) {
    for (const Update& update : rank.updates) {
      if (update.scaler == scaler && update.loss_name != kNoString) return run.text(update.loss_name);
    }
  }
  return "loss";
}

/// Makes the job's losses of the ranks' own, and keeps those only if there are several.
void join_losses(const Run& run, Ranks ranks, Learning& learning) {
  std::map<int, int> ranks_by_scaler;
  for (const Curve& curve : learning.rank_losses) ++ranks_by_scaler[curve.scaler];
  for (const auto& [scaler, count] : ranks_by_scaler) {
    JobLoss loss{given_name(run, scaler), scaler};
    if (count > 1) {
      loss.readings = mean_over_ranks(ranks, scaler);
    } else {
      const auto only = std::ranges::find(learning.rank_losses, scaler, &Curve::scaler);
      loss.readings = std::move(only->readings);
      learning.rank_losses.erase(only);
    }
    for (Reading& reading : loss.readings) reading.value *= run.job.loss_parts;
    if (std::ranges::count(learning.losses, loss.name, &JobLoss::name) > 0)
      loss.name += fmt::format(" {}", scaler + 1);
    if (!loss.readings.empty()) learning.losses.push_back(std::move(loss));
  }
}

}  // namespace

const JobLoss* Learning::loss_of(int scaler) const {
  const auto found = std::ranges::find(losses, scaler, &JobLoss::scaler);
  return found != losses.end() ? &*found : nullptr;
}

std::optional<double> Learning::norm_of(RankNumber rank, std::int64_t step) const {
  const auto curve = std::ranges::lower_bound(norms, rank, {}, &Curve::rank);
  if (curve == norms.end() || curve->rank != rank) return std::nullopt;
  const auto found = std::ranges::lower_bound(curve->readings, step, {}, &Reading::step);
  return found != curve->readings.end() && found->step == step ? std::optional(found->value) : std::nullopt;
}

Learning trace_learning(const Run& run) { return trace_learning(run, run.ranks); }

Learning trace_learning(const Run& run, Ranks ranks) {
  const std::map<StepKey, double> joined = join_parts(run, ranks);
  const auto whole_norm = [&joined](const Update& update) -> std::optional<double> {
    if (!update.norm_is_part) return update.gradient_norm;
    const auto found = joined.find({update.scaler, *update.step});
    return found == joined.end() ? std::nullopt : std::optional(found->second);
  };
  Learning learning;
  std::int64_t known = 0;
  std::int64_t clipped = 0;
  const std::vector<Update> history = is_one_history(run) ? logged_history(run) : std::vector<Update>();
  for (const Rank& rank : ranks.first(history.empty() ? ranks.size() : 1)) {
    const std::vector<Update>& updates = history.empty() ? updates_with_values(rank) : history;
    add_curves(learning.rank_losses, rank.number, updates, [](const Update& update) { return update.loss; });
    add_curves(learning.norms, rank.number, updates, whole_norm);
    for (const Update& update : updates) {
      if (!update.step || update.outcome != Outcome::applied) continue;
      std::optional<bool> was_clipped = update.clipped;
      if (const auto norm = whole_norm(update); norm && !was_clipped && run.job.max_gradient_norm)
        was_clipped = *norm > *run.job.max_gradient_norm;
      known += was_clipped ? 1 : 0;
      clipped += was_clipped.value_or(false) ? 1 : 0;
    }
  }
  join_losses(run, ranks, learning);
  std::ranges::stable_sort(learning.norms, {}, &Curve::rank);
  if (known > 0) learning.clipped_share = share(clipped, known);
  return learning;
}

std::vector<Spread> spread_over_ranks(const std::vector<Curve>& curves, int scaler) {
  std::vector<Spread> spreads;
  for (const Curve& curve : curves) {
    if (curve.scaler != scaler) continue;
    const auto known = std::ssize(spreads);
    for (const Reading& reading : curve.readings) {
      if (!std::ranges::binary_search(spreads.begin(), spreads.begin() + known, reading.step, {},
                                      &Spread::step))
        spreads.push_back({.step = reading.step});
    }
    std::ranges::inplace_merge(spreads, spreads.begin() + known, {}, &Spread::step);
    for (const auto& [step, value, applied] : curve.readings) {
      Spread& spread = *std::ranges::lower_bound(spreads, step, {}, &Spread::step);
      if (!std::isfinite(value)) {
        ++spread.not_finite;
        continue;
      }
      spread.least = spread.finite == 0 ? value : std::min(spread.least, value);
      spread.most = spread.finite == 0 ? value : std::max(spread.most, value);
      spread.mean += (value - spread.mean) / ++spread.finite;
    }
  }
  return spreads;
}

}  // namespace ampscope
