#include "analyzers/correctness/repeated_data.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <unordered_map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/correctness/rank_sets.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;
using Readers = std::vector<const Rank*>;

const Fingerprints& fingerprints_of(const Rank* rank) { return rank->numerics.fingerprints; }

bool has_batches(const Rank& rank) {
  return std::ranges::any_of(rank.numerics.fingerprints.steps,
                             [](const StepDigest& each) { return each.data.has_value(); });
}

/// One rank of each set that works on a batch together.
Readers readers_of(const Run& run, const Layout& layout) {
  using enum GroupRole;
  const auto ranks = run.traced_ranks();
  const std::vector<std::size_t> sets = sets_joined_by(run, layout, {pipeline, context, tensor, expert});
  // One group may carry both activations and gradients, and then shows only the role that moves more.
  const bool knows_the_sets = std::ranges::all_of(layout.dimensions, [&layout](const Dimension& each) {
    return each.role == data || each.role == sharded ||
           std::ranges::count(layout.groups, each.role, &GroupResult::role) > 0;
  });
  Readers readers;
  std::set<std::size_t> taken;
  for (std::size_t place = 0; place < ranks.size(); ++place) {
    if (has_batches(ranks[place]) && taken.insert(sets[place]).second) readers.push_back(&ranks[place]);
  }
  if (!(is_data_parallel(layout) && knows_the_sets)) readers.resize(std::min<std::size_t>(readers.size(), 1));
  return readers;
}

/// Whether any of the step's losses differs by more than rounding.
bool losses_differ(const Rank& first, const Rank& second, std::int64_t step) {
  constexpr double kRounding = 1e-3;
  const auto losses_of = [step](const Rank& rank) {
    std::vector<double> losses;
    for (const Update& each : rank.updates) {
      if (each.step > step) break;
      if (each.step == step && each.loss) losses.push_back(*each.loss);
    }
    return losses;
  };
  return !std::ranges::equal(losses_of(first), losses_of(second), [](double own, double other) {
    return !(std::abs(own - other) > kRounding * std::abs(own));
  });
}

/// A model's first input may be noise or a time, which ranks with one seed share. With equal data and an
/// equal random state, their losses would be equal too.
bool has_other_inputs(const Readers& readers) {
  constexpr std::ptrdiff_t kFirstSteps = 20;
  std::int64_t alike = 0;
  std::int64_t with_other_losses = 0;
  for (const StepDigest& own : fingerprints_of(readers.front()).steps | std::views::take(kFirstSteps)) {
    for (const Rank* reader : std::span(readers).subspan(1)) {
      const auto others =
          std::ranges::equal_range(fingerprints_of(reader).steps, own.step, {}, &StepDigest::step);
      if (others.empty() || others.front().data != own.data ||
          others.front().random_state != own.random_state)
        continue;
      ++alike;
      with_other_losses += losses_differ(*readers.front(), *reader, own.step) ? 1 : 0;
    }
  }
  return with_other_losses > alike / 4;
}

/// A benchmark gives every rank one made-up batch again and again, so the batches must also change.
std::optional<RepeatedData> same_batches(const Readers& readers) {
  constexpr std::size_t kMostSteps = 1000;
  const std::vector<StepDigest>& steps = fingerprints_of(readers.front()).steps;
  RepeatedData found;
  std::set<RankNumber> ranks;
  std::set<Hash> shared;
  std::int64_t compared = 0;
  std::int64_t batches = 0;
  std::int64_t repeats = 0;
  for (std::size_t place = 0; place < steps.size(); place += steps.size() / kMostSteps + 1, ++compared) {
    std::map<Hash, RankNumber> first_with;
    const std::int64_t repeats_before = repeats;
    for (const Rank* reader : readers) {
      const std::optional<Hash> batch = fingerprints_of(reader).data_at(steps[place].step);
      if (!batch) continue;
      ++batches;
      const auto [first, is_new] = first_with.try_emplace(*batch, reader->number);
      if (is_new) continue;
      ++repeats;
      shared.insert(*batch);
      ranks.insert({first->second, reader->number});
    }
    if (repeats > repeats_before && found.steps++ == 0) found.step = steps[place].step;
  }
  if (std::ssize(shared) < kRepeatedBatches || 2 * found.steps < compared) return std::nullopt;
  found.ranks.assign(ranks.begin(), ranks.end());
  found.share = share(repeats, batches);
  return found;
}

/// Chernoff's bound on the chance of at most so many hits.
double chance_of_at_most(double hits, double trials, double rate) {
  const double seen = hits / trials;
  if (seen >= rate) return 1;
  const double distance =
      (seen > 0 ? seen * std::log(seen / rate) : 0) + (1 - seen) * std::log((1 - seen) / (1 - rate));
  return std::exp(-trials * distance);
}

using SamplesOfStep = std::vector<std::pair<RankNumber, Hash>>;

std::map<std::int64_t, SamplesOfStep> samples_of_first_epoch(const Readers& readers) {
  std::map<std::int64_t, SamplesOfStep> steps;
  for (const Rank* reader : readers) {
    const Fingerprints& own = fingerprints_of(reader);
    for (const SampleDigests& each : own.samples) {
      if (own.epochs.size() > 1 && each.step >= own.epochs[1].step) break;
      for (const std::optional<Hash> sample : digests_in(each.samples)) {
        if (sample) steps[each.step].emplace_back(reader->number, *sample);
      }
    }
  }
  return steps;
}

/// Samples that are drawn with replacement, or that the dataset holds twice, come again on their own rank as
/// often as on any other. Only shards that overlap repeat between ranks alone.
std::optional<RepeatedData> overlapping_samples(const Readers& readers) {
  RepeatedData found{.cause = Cause::overlapping_samples};
  std::unordered_map<Hash, RankNumber> first_with;
  std::set<RankNumber> ranks;
  double samples = 0;
  double within = 0;
  double between = 0;
  for (const auto& [step, all] : samples_of_first_epoch(readers)) {
    const auto seen =
        std::ranges::count_if(all, [&](const auto& each) { return first_with.contains(each.second); });
    if (share(seen, all.size()) >= kSeenInALaterEpoch) break;
    const double between_before = between;
    for (const auto& [rank, sample] : all) {
      ++samples;
      const auto [first, is_new] = first_with.try_emplace(sample, rank);
      if (is_new) continue;
      ++(first->second == rank ? within : between);
      if (first->second != rank) ranks.insert({first->second, rank});
    }
    if (between > between_before && found.steps++ == 0) found.step = step;
  }
  // A sampler pads only the epoch's last step.
  if (found.steps < kRepeatedBatches ||
      chance_of_at_most(within, within + between, share(1, readers.size())) > kOverlapByChance)
    return std::nullopt;
  found.ranks.assign(ranks.begin(), ranks.end());
  found.share = between / samples;
  return found;
}

/// Augmentation hides a repeat from the digests, and in a large dataset few show in the first steps.
std::optional<RepeatedData> overlapping_samplers(const Readers& readers) {
  std::map<std::optional<std::int64_t>, std::set<int>> parts_by_seed;
  RepeatedData found{.by_sampler = true};
  for (const Rank* reader : readers) {
    const std::vector<Epoch>& epochs = fingerprints_of(reader).epochs;
    // With fewer parts than ranks, each host may have a dataset of its own.
    if (epochs.empty() || !epochs.front().part || epochs.front().parts != std::ssize(readers) ||
        epochs.front().samples != fingerprints_of(readers.front()).epochs.front().samples)
      return std::nullopt;
    parts_by_seed[epochs.front().seed].insert(*epochs.front().part);
    found.ranks.push_back(reader->number);
    found.step = epochs.front().step;
  }
  // What is read twice takes the place of what no rank reads.
  found.share = 1;
  for (const auto& [seed, parts] : parts_by_seed) found.share *= 1 - share(parts.size(), readers.size());
  found.cause = parts_by_seed.size() == 1 ? Cause::same_batches : Cause::overlapping_samples;
  return found.share > 0 ? std::optional(found) : std::nullopt;
}

std::optional<RepeatedData> same_order(const Fingerprints& own) {
  for (std::size_t later = 1; later < own.epochs.size(); ++later) {
    const Epoch& first = own.epochs[later - 1];
    const Epoch& second = own.epochs[later];
    const std::int64_t length = second.step - first.step;
    if (first.seed && first.seed == second.seed && first.samples == second.samples && length > 1)
      return RepeatedData{Cause::same_order, {}, 0, second.step, length, true};
  }
  const std::vector<StepDigest>& steps = own.steps;
  const auto again = std::ranges::find(steps.begin() + 1, steps.end(), steps.front().data, &StepDigest::data);
  const auto same_end = std::ranges::mismatch(steps.begin(), again, again, steps.end(), {}, &StepDigest::data,
                                              &StepDigest::data);
  std::set<std::optional<Hash>> repeated;
  for (const StepDigest& each : std::span(steps.begin(), same_end.in1)) repeated.insert(each.data);
  if (std::ssize(repeated) < kRepeatedBatches) return std::nullopt;
  return RepeatedData{Cause::same_order, {}, 0, again->step, again->step - steps.front().step};
}

}  // namespace

DataCheck check_data(const Run& run, const Layout& layout) {
  const Readers readers = readers_of(run, layout);
  DataCheck check{.ranks_compared = std::ssize(readers), .has_digests = !readers.empty()};
  if (readers.empty()) return check;
  const bool digests_show_data = !has_other_inputs(readers);
  for (const auto find : {same_batches, overlapping_samplers, overlapping_samples}) {
    if (readers.size() == 1 || !check.repeats.empty()) break;
    if (!digests_show_data && find != overlapping_samplers) continue;
    if (const auto found = find(readers)) check.repeats.push_back(*found);
  }
  if (const auto found = same_order(fingerprints_of(readers.front()))) check.repeats.push_back(*found);
  return check;
}

}  // namespace ampscope
