#include "analyzers/numerics/rounding.hpp"

#include <map>
#include <set>
#include <utility>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

/// A fused optimizer is called on skipped steps too, and then changes nothing.
bool counts(const Rank& rank, const WeightSample& sample) {
  const Step* step = rank.find_step(sample.step);
  return step != nullptr && step->outcome == Outcome::applied && 0 <= sample.unchanged &&
         sample.unchanged <= sample.due && sample.due <= sample.sampled && sample.due > 0 &&
         sample.elements > 0;
}

/// How many steps lie nearer to each sampled step than to any other. Samples are dense early in a run, when
/// the learning rate may still be warming up.
std::map<std::int64_t, double> reach_of_samples(const Rank& rank) {
  std::map<std::int64_t, double> reach;
  for (const WeightSample& sample : rank.numerics.weights) {
    if (counts(rank, sample)) reach[sample.step] = 0;
  }
  if (reach.empty()) return reach;
  auto from = static_cast<double>(rank.steps.front().number) - 0.5;
  for (auto each = reach.begin(); each != reach.end(); ++each) {
    const auto next = std::next(each);
    const double until = next == reach.end() ? static_cast<double>(rank.steps.back().number) + 0.5
                                             : std::midpoint(static_cast<double>(each->first),
                                                             static_cast<double>(next->first));
    each->second = until - std::exchange(from, until);
  }
  return reach;
}

std::string module_of(const std::string& weight) { return weight.substr(0, weight.rfind('.')); }

/// One weight over the run. A large model's are sampled in turns, so each has its own count of steps.
struct WeightTotals {
  const WeightSample* first = nullptr;
  double steps = 0;
  double due = 0;
  double unchanged = 0;
};

std::vector<WeightTotals> total_by_weight(const Run& run, std::set<std::int64_t>& steps) {
  std::vector<WeightTotals> totals;
  std::map<std::string_view, std::size_t> places;
  for (const Rank& rank : run.ranks) {
    const std::map<std::int64_t, double> reach = reach_of_samples(rank);
    for (const WeightSample& sample : rank.numerics.weights) {
      if (!counts(rank, sample)) continue;
      const auto [place, is_new] = places.try_emplace(sample.name, totals.size());
      WeightTotals& own = is_new ? totals.emplace_back(WeightTotals{&sample}) : totals[place->second];
      const double each_stands_for = reach.at(sample.step) * share(sample.elements, sample.sampled);
      own.steps += reach.at(sample.step);
      own.due += each_stands_for * static_cast<double>(sample.due);
      own.unchanged += each_stands_for * static_cast<double>(sample.unchanged);
      steps.insert(sample.step);
    }
  }
  return totals;
}

}  // namespace

Rounding measure_rounding(const Run& run) {
  Rounding rounding;
  std::set<std::int64_t> steps;
  std::map<std::string, std::size_t> places;
  double due = 0;
  double lost = 0;
  double avoidable = 0;
  for (const WeightTotals& each : total_by_weight(run, steps)) {
    const WeightSample& weight = *each.first;
    const auto [place, is_new] = places.try_emplace(module_of(weight.name), rounding.layers.size());
    LayerRounding& layer = is_new ? rounding.layers.emplace_back(LayerRounding{place->first, weight.dtype})
                                  : rounding.layers[place->second];
    const double unchanged = each.unchanged / each.steps;
    const double lost_before = layer.lost_share * layer.weights;
    layer.weights += each.due / each.steps;
    layer.lost_share = (lost_before + unchanged) / layer.weights;
    due += each.due / each.steps;
    lost += unchanged;
    if (!weight.compensated && (weight.dtype == "bf16" || weight.dtype == "fp16")) avoidable += unchanged;
    rounding.compensated = rounding.compensated || weight.compensated;
  }
  if (due > 0) rounding.lost_share = lost / due;
  rounding.avoidable_share = share(avoidable, due);
  rounding.sampled_steps = std::ssize(steps);
  return rounding;
}

}  // namespace ampscope
