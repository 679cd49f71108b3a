#include "analyzers/diff/digests.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

const Fingerprints& prints_of(const Rank* rank) { return rank->numerics.fingerprints; }

std::optional<Hash> step_digest(const Rank* rank, std::int64_t step,
                                std::optional<Hash> StepDigest::* which) {
  for (const StepDigest& each :
       std::ranges::equal_range(prints_of(rank).steps, step, {}, &StepDigest::step)) {
    if (each.*which) return each.*which;
  }
  return std::nullopt;
}

void compare_inputs(Both<const Rank*> ranks, DigestTallies& tallies) {
  for (const StepDigest& own : prints_of(ranks[0]).steps) {
    const auto compare = [&](std::optional<Hash> StepDigest::* which, Tally& tally, StepPart part,
                             DiffEvidence evidence) {
      const std::optional<Hash> first = step_digest(ranks[0], own.step, which);
      const std::optional<Hash> second = step_digest(ranks[1], own.step, which);
      if (first && second) tally.add(first != second, {own.step, part, evidence, {ranks[0]->number}});
    };
    compare(&StepDigest::data, tallies.batches, StepPart::data, DiffEvidence::batches);
    compare(&StepDigest::random_state, tallies.random_states, StepPart::random_state,
            DiffEvidence::random_state);
  }
}

/// For the steps in which every sample has a digest. Sets, because tensor-parallel ranks repeat each other's.
std::map<std::int64_t, std::set<Hash>> samples_of(const Run& run) {
  std::map<std::int64_t, std::set<Hash>> samples;
  if (std::ssize(run.traced_ranks()) < run.world_size) return samples;
  std::set<std::int64_t> incomplete;
  std::map<std::int64_t, std::size_t> ranks_by_step;
  std::size_t ranks_with_samples = 0;
  for (const Rank& rank : run.traced_ranks()) {
    ranks_with_samples += prints_of(&rank).samples.empty() ? 0 : 1;
    for (const SampleDigests& each : prints_of(&rank).samples) {
      const std::vector<std::optional<Hash>> digests = digests_in(each.samples);
      const Step* step = rank.find_step(each.step);
      if (step == nullptr ||
          std::ssize(digests) < rank.usage_in(static_cast<std::size_t>(step - rank.steps.data())).samples)
        incomplete.insert(each.step);
      ++ranks_by_step[each.step];
      for (const std::optional<Hash> digest : digests) samples[each.step].insert(digest.value_or(0));
    }
  }
  std::erase_if(samples, [&](const auto& each) {
    return incomplete.contains(each.first) || ranks_by_step[each.first] < ranks_with_samples;
  });
  return samples;
}

void compare_samples(Both<const Run*> runs, Tally& tally) {
  const auto others = samples_of(*runs[1]);
  for (const auto& [step, own] : samples_of(*runs[0])) {
    const auto other = others.find(step);
    if (other == others.end()) continue;
    const auto shared = std::ranges::count_if(own, [&](Hash each) { return other->second.contains(each); });
    const double unshared = 1 - share(shared, std::max(own.size(), other->second.size()));
    tally.add(unshared > 0,
              {.step = step, .what = StepPart::data, .evidence = DiffEvidence::samples, .error = unshared});
  }
}

/// ZeRO 3 leaves its parameters empty, and an empty one proves nothing.
std::vector<DigestedParameter> parameters_in(const Rank* rank, const WeightDigests& digests) {
  std::vector<DigestedParameter> parameters = prints_of(rank).digested(&digests);
  std::erase_if(parameters,
                [](const DigestedParameter& each) { return each.parameter->elements == 0 || !each.weight; });
  return parameters;
}

bool hold_the_same_part(const Parameter& first, const Parameter& second, const Likeness& likeness) {
  if (first.dtype != second.dtype || first.is_shard != second.is_shard) return false;
  return first.elements == second.elements ? likeness.same_ranks || !first.is_shard
                                           : likeness.same_ranks && !first.is_shard;
}

using ParameterPairs = std::vector<Both<DigestedParameter>>;

void compare_values(const ParameterPairs& pairs, std::optional<Hash> DigestedParameter::* which,
                    Difference place, Tally& tally) {
  std::int64_t compared = 0;
  for (const auto& [first, second] : pairs) {
    if (!(first.*which) || !(second.*which)) continue;
    ++compared;
    if (first.*which != second.*which && place.parameters++ == 0) place.parameter = first.parameter->name;
  }
  // Where all differ, the first is no more to blame than any other.
  if (place.parameters == compared && compared > 1) place.parameter.clear();
  place.module = place.parameter.substr(0, place.parameter.rfind('.'));
  if (compared > 0) tally.add(place.parameters > 0, place);
}

void compare_parameters(Both<const Rank*> ranks, const Likeness& likeness, DigestTallies& tallies) {
  for (const WeightDigests& digests : prints_of(ranks[0]).weights) {
    const WeightDigests* other_digests = prints_of(ranks[1]).weights_at(digests.step);
    if (digests.at_checkpoint || other_digests == nullptr) continue;
    std::map<std::string, DigestedParameter> others;
    for (const DigestedParameter& each : parameters_in(ranks[1], *other_digests))
      others[each.parameter->name] = each;
    ParameterPairs pairs;
    for (const DigestedParameter& own : parameters_in(ranks[0], digests)) {
      const auto other = others.extract(own.parameter->name);
      if (other && hold_the_same_part(*own.parameter, *other.mapped().parameter, likeness)) {
        pairs.push_back({own, other.mapped()});
      } else {
        tallies.parameters_left_out.insert(own.parameter->name);
      }
    }
    for (const auto& [name, other] : others) tallies.parameters_left_out.insert(name);
    const std::vector own_rank{ranks[0]->number};
    compare_values(pairs, &DigestedParameter::weight,
                   {digests.step, StepPart::weights, DiffEvidence::weights, own_rank}, tallies.weights);
    compare_values(pairs, &DigestedParameter::gradient,
                   {digests.step, StepPart::backward, DiffEvidence::gradients, own_rank}, tallies.gradients);
  }
}

/// By step and scaler. A step that was run again counts as it last ran.
std::map<std::pair<std::int64_t, int>, const Update*> updates_of(const Rank& rank) {
  std::map<std::pair<std::int64_t, int>, const Update*> updates;
  const auto add = [&updates](const std::vector<Update>& list) {
    for (const Update& update : list) {
      if (update.step && update.outcome != Outcome::replayed)
        updates[{*update.step, update.scaler}] = &update;
    }
  };
  add(rank.updates);
  if (!rank.traced) {
    for (const Log& log : rank.logs) add(log.updates);
  }
  return updates;
}

void compare_updates(Both<const Rank*> ranks, bool compares_losses, DigestTallies& tallies) {
  // A log prints a rate with as few as two digits, and a rate on a GPU is in fp32.
  const double rate_tolerance = ranks[0]->traced && ranks[1]->traced ? 1e-6 : 0.05;
  const auto others = updates_of(*ranks[1]);
  for (const auto& [key, own] : updates_of(*ranks[0])) {
    const auto found = others.find(key);
    if (found == others.end()) continue;
    const Update* other = found->second;
    const auto place = [&](StepPart part, DiffEvidence evidence, Both<double> values) {
      return Difference{.step = *own->step,
                        .what = part,
                        .evidence = evidence,
                        .ranks = {ranks[0]->number},
                        .values = values};
    };
    if (compares_losses && own->loss && other->loss) {
      tallies.losses.add(*own->loss != *other->loss && !(std::isnan(*own->loss) && std::isnan(*other->loss)),
                         place(StepPart::forward, DiffEvidence::loss, {*own->loss, *other->loss}));
    }
    if (own->learning_rate && other->learning_rate) {
      const Both<double> rates{*own->learning_rate, *other->learning_rate};
      tallies.learning_rates.add(std::abs(rates[0] - rates[1]) > rate_tolerance * std::ranges::max(rates),
                                 place(StepPart::optimizer, DiffEvidence::learning_rate, rates));
    }
    if (own->outcome != Outcome::unknown && other->outcome != Outcome::unknown) {
      const Both<double> applied{own->outcome == Outcome::applied ? 1.0 : 0.0,
                                 other->outcome == Outcome::applied ? 1.0 : 0.0};
      tallies.outcomes.add(applied[0] != applied[1],
                           place(StepPart::optimizer, DiffEvidence::skipped_step, applied));
    }
  }
}

/// The state as a step begins differs from that of the next, or of the one before the last step.
bool draws_in(const Rank* rank, std::int64_t step) {
  const auto state = [rank](std::int64_t at) { return step_digest(rank, at, &StepDigest::random_state); };
  const std::optional<Hash> neighbour = state(step + 1) ? state(step + 1) : state(step - 1);
  return neighbour != state(step);
}

}  // namespace

void Tally::add(bool differs, const Difference& place) {
  steps.insert(place.step);
  if (differs) keep_earlier(first, place);
}

DigestTallies compare_digests(Both<const Run*> runs, const Likeness& likeness) {
  DigestTallies tallies;
  compare_samples(runs, tallies.samples);
  const std::vector<Both<const Rank*>> pairs = common_ranks(runs);
  for (const Both<const Rank*>& ranks : pairs) {
    if (likeness.same_split) compare_inputs(ranks, tallies);
    compare_parameters(ranks, likeness, tallies);
    compare_updates(ranks, likeness.same_split, tallies);
  }
  if (pairs.empty()) compare_updates({&runs[0]->ranks.front(), &runs[1]->ranks.front()}, false, tallies);
  return tallies;
}

std::vector<RankNumber> ranks_drawing_apart(Both<const Run*> runs, std::int64_t step) {
  std::vector<RankNumber> numbers;
  for (const auto& [first, second] : common_ranks(runs)) {
    const std::optional<Hash> own = step_digest(first, step, &StepDigest::random_state);
    const std::optional<Hash> other = step_digest(second, step, &StepDigest::random_state);
    if (own && other && own != other && draws_in(first, step) && draws_in(second, step))
      numbers.push_back(first->number);
  }
  return numbers;
}

bool draws_random_numbers(const Run& run) {
  return std::ranges::any_of(run.ranks, [](const Rank& rank) {
    return step_digest(&rank, 1, &StepDigest::random_state) && draws_in(&rank, 1);
  });
}

}  // namespace ampscope
