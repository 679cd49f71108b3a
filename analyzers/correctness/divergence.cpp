// A wrapper or a DTensor says which ranks hold a parameter. Where none does, the ranks of a data-parallel
// group are taken to, once the digests bear that out. Each such set of copies is followed through the
// sampled steps, and a difference counts only if the copies never become equal again, as local SGD's do.
#include "analyzers/correctness/divergence.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analyzers/correctness/rank_sets.hpp"

namespace ampscope {
namespace {

struct Held {
  RankNumber rank;
  Hash weight = 0;
  std::optional<Hash> gradient;
};

/// Nothing unless two ranks have a gradient, and one of those is not 0.
std::optional<bool> gradients_agree(const std::vector<Held>& copies) {
  std::vector<Hash> known;
  for (const Held& each : copies) {
    if (each.gradient) known.push_back(std::max(*each.gradient, 0));
  }
  if (known.size() < 2 || std::ranges::max(known) == 0) return std::nullopt;
  return std::ranges::min(known) == std::ranges::max(known);
}

std::vector<std::vector<RankNumber>> sides_of(const std::vector<Held>& copies) {
  std::map<Hash, std::vector<RankNumber>> by_weight;
  for (const Held& each : copies) by_weight[each.weight].push_back(each.rank);
  std::vector<std::vector<RankNumber>> sides;
  sides.reserve(by_weight.size());
  for (auto& [weight, ranks] : by_weight) sides.push_back(std::move(ranks));
  std::ranges::sort(sides, {}, [](const auto& side) { return std::pair(-std::ssize(side), side.front()); });
  return sides;
}

/// One parameter on the ranks that should share it.
struct Copies {
  const Parameter* parameter = nullptr;
  std::vector<Held> in_step;

  std::optional<std::int64_t> equal_in;
  std::optional<std::int64_t> found_in;
  std::vector<std::vector<RankNumber>> sides;
  std::optional<Hash> first_weight;
  bool moved_together = false;
  bool was_reduced = false;
  std::optional<bool> is_reduced;
  bool gradients_parted_first = false;
  bool became_equal_again = false;

  bool is_declared() const { return !parameter->replicas.empty(); }
  bool was_compared() const { return equal_in || found_in; }
  /// Ranks that start from one seed also agree on weights that are each one's own, but never on this.
  bool is_proven() const { return is_declared() || moved_together || was_reduced; }

  void compare(std::int64_t step) {
    const Hash weight = in_step.front().weight;
    const std::optional<bool> agree = gradients_agree(in_step);
    was_reduced = was_reduced || agree == true;
    if (std::ranges::count(in_step, weight, &Held::weight) == std::ssize(in_step)) {
      became_equal_again = became_equal_again || found_in;
      first_weight = first_weight.value_or(weight);
      moved_together = moved_together || weight != first_weight;
      gradients_parted_first = agree == false;
      equal_in = step;
      return;
    }
    if (!found_in) std::tie(found_in, sides) = std::pair(step, sides_of(in_step));
    if (agree) is_reduced = is_reduced.value_or(false) || *agree;
  }
};

enum class Among : std::uint8_t { replicas, all_ranks };

class Comparer {
 public:
  Comparer(const Run& run, const Layout& layout, Among among) : ranks_(run.traced_ranks()) {
    const bool shares_nothing = layout.dimensions.empty();
    const std::vector<std::size_t> sets = sets_joined_by(run, layout, {GroupRole::data, GroupRole::sharded});
    std::map<std::tuple<std::string_view, std::string_view, std::size_t, std::int64_t>, std::size_t> places;
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      std::vector<std::size_t>& own = place_of_.emplace_back();
      for (const Parameter& each : fingerprints(rank).parameters) {
        const std::size_t set = each.replicas.empty() && !shares_nothing ? sets[rank] : 0;
        const std::string_view replicas = among == Among::replicas ? each.replicas : std::string_view();
        const auto [found, is_new] =
            places.try_emplace({each.name, replicas, set, each.elements}, all_.size());
        if (is_new) all_.emplace_back();
        all_[found->second].parameter = &each;
        own.push_back(found->second);
      }
    }
  }

  /// Returns whether any copies met in this step.
  bool compare(std::int64_t step) {
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) collect(rank, step);
    bool any = false;
    for (Copies& each : all_) {
      any = any || each.in_step.size() > 1;
      if (each.in_step.size() > 1) each.compare(step);
      each.in_step.clear();
    }
    return any;
  }

  const std::vector<Copies>& all() const { return all_; }

 private:
  const Fingerprints& fingerprints(std::size_t rank) const { return ranks_[rank].numerics.fingerprints; }

  void collect(std::size_t rank, std::int64_t step) {
    const Fingerprints& own = fingerprints(rank);
    for (const DigestedParameter& each : own.digested(own.weights_at(step))) {
      if (!each.weight || each.parameter->elements == 0) continue;
      const auto record = static_cast<std::size_t>(each.parameter - own.parameters.data());
      all_[place_of_[rank][record]].in_step.push_back({ranks_[rank].number, *each.weight, each.gradient});
    }
  }

  std::span<const Rank> ranks_;
  std::vector<Copies> all_;
  std::vector<std::vector<std::size_t>> place_of_;  ///< By rank, and beside its list of parameters.
};

std::set<std::int64_t> sampled_steps(const Run& run) {
  std::set<std::int64_t> steps;
  for (const Rank& rank : run.traced_ranks()) {
    for (const WeightDigests& each : rank.numerics.fingerprints.weights) {
      if (!each.at_checkpoint) steps.insert(each.step);
    }
  }
  return steps;
}

/// Ranks with one start and the same batches differ by their settings, as in a sweep.
bool have_different_batches(std::span<const Rank> ranks) {
  std::set<std::optional<Hash>> firsts;
  for (const Rank& rank : ranks) {
    if (const auto& steps = rank.numerics.fingerprints.steps; !steps.empty())
      firsts.insert(steps.front().data);
  }
  return firsts.size() > 1;
}

/// Where ranks are known to keep weights of their own, an equal start shows nothing: biases start at 0.
bool equal_start_is_evidence(const Run& run, const Layout& layout, const std::vector<Copies>& all) {
  const bool has_own_weights = std::ranges::any_of(
      all, [](const Copies& each) { return !each.is_proven() && each.found_in && !each.equal_in; });
  if (has_own_weights || is_model_parallel(layout)) return false;
  return is_data_parallel(layout) || have_different_batches(run.traced_ranks());
}

std::optional<std::int64_t> first_step_with_other_rates(const Run& run, const ReplicasDiffer& difference) {
  const Rank* one = run.find_traced(difference.sides[0].front());
  const Rank* other = run.find_traced(difference.sides[1].front());
  for (const Step& step : one->steps) {
    if (step.number >= difference.found_in) break;
    const Step* same = other->find_step(step.number);
    if (same != nullptr && same->learning_rate && step.learning_rate &&
        same->learning_rate != step.learning_rate)
      return step.number;
  }
  return std::nullopt;
}

std::int64_t count_names(const std::vector<const Copies*>& copies) {
  std::set<std::string_view> names;
  for (const Copies* each : copies) names.insert(each->parameter->name);
  return std::ssize(names);
}

/// Ranks that share a batch get equal gradients with no reduction, until any one of their weights differs.
std::optional<bool> is_reduced(const Copies& copies, bool share_batches) {
  if (share_batches && copies.is_reduced == false && !copies.gradients_parted_first) return std::nullopt;
  return copies.is_reduced;
}

/// An unreduced gradient makes each rank clip in its own way, and then the other weights part at once too.
ReplicasDiffer first_difference(const std::vector<const Copies*>& differing, bool share_batches) {
  const auto urgency = [share_batches](const Copies* each) {
    return std::tuple(!each->parameter->trainable, *each->found_in,
                      is_reduced(*each, share_batches) != false);
  };
  const Copies& first = *std::ranges::min(differing, {}, urgency);
  ReplicasDiffer difference{.differing = count_names(differing),
                            .equal_in = first.equal_in,
                            .found_in = *first.found_in,
                            .sides = first.sides,
                            .is_reduced = is_reduced(first, share_batches),
                            .was_reduced = first.was_reduced,
                            .is_trainable = first.parameter->trainable,
                            .is_presumed = !first.is_proven()};
  std::set<std::string_view> listed;
  for (const Copies* each : differing) {
    if (urgency(each) == urgency(&first) && listed.insert(each->parameter->name).second)
      difference.parameters.push_back(each->parameter->name);
  }
  return difference;
}

/// Whether every rank holds a whole model under a wrapper, and the wrappers have several groups.
bool has_several_groups_of_replicas(const Run& run) {
  std::set<std::string_view> groups;
  for (const Rank& rank : run.traced_ranks()) {
    std::set<std::string_view> own;
    for (const Parameter& each : rank.numerics.fingerprints.parameters) {
      if (!each.trainable) continue;
      if (each.is_shard || each.replicas.empty()) return false;
      own.insert(each.replicas);
    }
    if (own.size() != 1) return false;
    groups.merge(own);
  }
  return groups.size() > 1;
}

/// The parts of one model differ from the start. Groups that start alike in every weight are its replicas.
std::optional<ReplicasDiffer> difference_between_groups(const Run& run, const Layout& layout,
                                                        const std::set<std::int64_t>& steps) {
  if (!has_several_groups_of_replicas(run)) return std::nullopt;
  Comparer comparer(run, layout, Among::all_ranks);
  for (const std::int64_t step : steps) comparer.compare(step);
  std::vector<const Copies*> differing;
  for (const Copies& each : comparer.all()) {
    if (!each.equal_in || each.became_equal_again) return std::nullopt;
    if (each.found_in) differing.push_back(&each);
  }
  if (differing.empty()) return std::nullopt;
  ReplicasDiffer difference = first_difference(differing, false);
  difference.compared = std::ssize(comparer.all());
  difference.is_presumed = difference.is_between_groups = true;
  return difference;
}

}  // namespace

std::vector<RankNumber> ReplicasDiffer::odd_ranks() const {
  std::vector<RankNumber> odd;
  for (const auto& side : std::span(sides).subspan(1)) odd.insert(odd.end(), side.begin(), side.end());
  std::ranges::sort(odd);
  return odd.size() < sides.front().size() ? odd : std::vector<RankNumber>();
}

ReplicaCheck compare_replicas(const Run& run, const Layout& layout) {
  const std::set<std::int64_t> steps = sampled_steps(run);
  ReplicaCheck check{.has_digests = !steps.empty()};
  Comparer comparer(run, layout, Among::replicas);
  for (const std::int64_t step : steps) {
    if (comparer.compare(step)) check.last_step = step;
  }
  const bool trusts_start = equal_start_is_evidence(run, layout, comparer.all());
  std::vector<const Copies*> compared;
  std::vector<const Copies*> differing;
  for (const Copies& each : comparer.all()) {
    if (!each.was_compared() || each.became_equal_again || !(each.is_proven() || trusts_start)) continue;
    compared.push_back(&each);
    if (each.found_in) differing.push_back(&each);
  }
  check.parameters = count_names(compared);
  if (differing.empty()) {
    check.difference = difference_between_groups(run, layout, steps);
    return check;
  }
  const bool share_batches = is_model_parallel(layout) || !have_different_batches(run.traced_ranks());
  ReplicasDiffer& difference = check.difference.emplace(first_difference(differing, share_batches));
  difference.compared = check.parameters;
  difference.is_presumed = difference.is_presumed && !is_data_parallel(layout);
  difference.rates_differ_from = first_step_with_other_rates(run, difference);
  return check;
}

}  // namespace ampscope
