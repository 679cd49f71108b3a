#include "analyzers/model/fingerprints.hpp"

#include <algorithm>
#include <charconv>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// Far above any model's count, so that a damaged index cannot ask for gigabytes.
constexpr int kMostParameters = 1 << 20;

std::optional<Hash> digest_of(std::string_view text) {
  if (text == "-") return kNoGradient;
  Hash digest = 0;
  const char* end = std::to_address(text.end());
  const auto [last, error] = std::from_chars(std::to_address(text.begin()), end, digest, 16);
  return error == std::errc() && last == end && digest >= 0 ? std::optional(digest) : std::nullopt;
}

}  // namespace

void Fingerprints::sort() {
  const auto by_step = [](auto&... lists) {
    (std::erase_if(lists, [](const auto& record) { return record.step < 0 || record.step > kHighestStep; }),
     ...);
    (std::ranges::stable_sort(lists, {}, [](const auto& record) { return record.step; }), ...);
  };
  by_step(parameters, weights, steps, samples, epochs, states);
}

std::vector<const Parameter*> Fingerprints::parameters_at(std::int64_t step) const {
  std::vector<const Parameter*> by_index;
  for (const Parameter& each : parameters) {
    if (each.step > step || each.index < 0 || each.index >= kMostParameters) continue;
    const auto index = static_cast<std::size_t>(each.index);
    if (index >= by_index.size()) by_index.resize(index + 1);
    by_index[index] = &each;
  }
  return by_index;
}

const WeightDigests* Fingerprints::weights_at(std::int64_t step) const {
  for (const WeightDigests& each : std::ranges::equal_range(weights, step, {}, &WeightDigests::step)) {
    if (!each.at_checkpoint) return &each;
  }
  return nullptr;
}

std::vector<DigestedParameter> Fingerprints::digested(const WeightDigests* sample) const {
  if (sample == nullptr) return {};
  const std::vector<const Parameter*> described = parameters_at(sample->step);
  std::vector<std::optional<Hash>> values = digests_in(sample->weights);
  std::vector<std::optional<Hash>> gradients = digests_in(sample->gradients);
  values.resize(described.size());
  gradients.resize(described.size());
  std::vector<DigestedParameter> all;
  for (std::size_t index = 0; index < described.size(); ++index) {
    if (described[index] != nullptr) all.push_back({described[index], values[index], gradients[index]});
  }
  return all;
}

std::optional<Hash> Fingerprints::data_at(std::int64_t step) const {
  const auto found = std::ranges::lower_bound(steps, step, {}, &StepDigest::step);
  return found != steps.end() && found->step == step ? found->data : std::nullopt;
}

const TrainingState* Fingerprints::first_state() const {
  return states.empty() || states.front().at_checkpoint ? nullptr : &states.front();
}

const WeightDigests* Fingerprints::first_weights() const {
  return first_state() != nullptr ? weights_at(first_state()->step) : nullptr;
}

const TrainingState* Fingerprints::checkpoint_at(std::int64_t step) const {
  for (const TrainingState& each : std::ranges::equal_range(states, step, {}, &TrainingState::step)) {
    if (each.at_checkpoint) return &each;
  }
  return nullptr;
}

std::vector<std::optional<Hash>> digests_in(std::string_view list) {
  std::vector<std::optional<Hash>> digests;
  while (!list.empty()) digests.push_back(digest_of(take_until(list, ',')));
  return digests;
}

}  // namespace ampscope
