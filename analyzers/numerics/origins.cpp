#include "analyzers/numerics/origins.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <tuple>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

constexpr double kFp16Largest = 65504;

struct Sighting {
  RankNumber rank;
  const Origin* origin = nullptr;
  std::vector<Magnitude> before;
};

using Sightings = std::map<std::pair<std::int64_t, int>, std::vector<Sighting>>;  // By step and attempt.

Sightings gather(const Run& run) {
  Sightings sightings;
  for (const Rank& rank : run.ranks) {
    std::map<std::tuple<std::int64_t, int, int>, std::vector<Magnitude>> magnitudes;
    for (const Magnitude& each : rank.numerics.magnitudes)
      magnitudes[{each.step, each.attempt, each.scaler}].push_back(each);
    for (const Origin& origin : rank.numerics.origins) {
      std::vector<Magnitude> before = std::move(magnitudes[{origin.step, origin.attempt, origin.scaler}]);
      std::ranges::stable_sort(before, {}, &Magnitude::distance);
      sightings[{origin.step, origin.attempt}].push_back({rank.number, &origin, std::move(before)});
    }
  }
  return sightings;
}

/// Layers that span ranks, such as SyncBatchNorm, spread a value within a pass, so the earliest is the
/// origin.
void take_earliest(const std::vector<Sighting>& sightings, OverflowEvent& event) {
  const auto order = [&](const Sighting& each) {
    // Several scalers may share a backward pass, which is then reported with the first of them.
    const Origin& origin = *each.origin;
    return std::tuple(origin.scaler != event.scaler, origin.micro_batch, origin.pass, origin.position,
                      each.rank);
  };
  const Sighting& earliest = *std::ranges::min_element(sightings, {}, order);
  event.rank = earliest.rank;
  event.origin = *earliest.origin;
  event.before = earliest.before;
  for (const Sighting& each : sightings) {
    // Without no_sync, a later micro-batch adds to gradients that an allreduce has spoilt already.
    const bool inherited =
        each.origin->op == "AccumulateGrad" && each.origin->micro_batch > earliest.origin->micro_batch;
    if (each.origin->scaler == earliest.origin->scaler && !inherited) event.ranks.push_back(each.rank);
  }
}

/// A scale makes only Inf. But a fused kernel may go on to make NaN of it, and so may the operation that is
/// handed the sum of two large gradients.
bool is_nan_of_its_own(const OverflowEvent& event) {
  const Origin& origin = *event.origin;
  const bool fused = origin.compiled || contains(origin.op, "Att") || contains(origin.op, "Rnn");
  const bool was_large =
      origin.dtype == "fp16" && !event.before.empty() && event.before.front().largest >= kFp16Largest / 2;
  return origin.value == NonFinite::nan && !origin.op.empty() && !fused && !was_large;
}

/// These have one argument, so in fp32 no value of theirs was ever fp16, and no scale takes it out of range.
bool is_at_a_pole(const Origin& origin) {
  constexpr std::array<std::string_view, 11> kOpsWithPoles{
      "Sqrt", "Rsqrt", "Pow", "Reciprocal", "Log", "Log2", "Log10", "Log1P", "Acos", "Asin", "Atanh"};
  return origin.dtype == "fp32" && std::ranges::any_of(kOpsWithPoles, [&](std::string_view op) {
           return origin.op == fmt::format("{}Backward0", op);
         });
}

/// `last_applied` is the last step that its scaler applied.
OverflowCause cause_of(const OverflowEvent& event, std::optional<std::int64_t> last_applied, bool is_wide) {
  using enum OverflowCause;
  if (event.loss_finite == false) return fault;
  const bool recovered = event.step && last_applied >= event.step && event.next_scale < event.scale;
  if (!event.origin) return recovered && event.kind != OverflowKind::other && !is_wide ? scale : unknown;
  const Origin& origin = *event.origin;
  if (origin.pass == Pass::forward) return fault;
  if (origin.curable) return *origin.curable ? scale : fault;
  const bool unscaled = event.scale ? *event.scale <= 1 : event.outcome == Outcome::applied;
  if (unscaled || is_nan_of_its_own(event)) return fault;
  // Only an absurd scale takes a gradient past the range of fp32.
  constexpr double kAbsurdScale = 0x1p64;
  if ((is_wide || is_at_a_pole(origin)) && event.scale < kAbsurdScale) return fault;
  return recovered ? scale : unknown;
}

}  // namespace

std::vector<OverflowEvent> with_origins(std::vector<OverflowEvent> events, const Run& run,
                                        const std::map<int, std::vector<Update>>& histories) {
  const Sightings sightings = gather(run);
  std::map<int, std::optional<std::int64_t>> last_applied;
  for (const auto& [scaler, updates] : histories) {
    for (const Update& update : updates) {
      if (update.outcome == Outcome::applied) last_applied[scaler] = update.step;
    }
  }

  // By scaler: a later overflow of the streak that ends the run, which no scale cured.
  std::map<int, const Origin*> uncured;
  for (std::size_t index = events.size(); index-- > 0;) {
    OverflowEvent& event = events[index];
    const auto found = event.step ? sightings.find({*event.step, event.attempt}) : sightings.end();
    if (found != sightings.end()) take_earliest(found->second, event);
    event.cause = cause_of(event, last_applied[event.scaler], run.job.has_wide_range());
    if (!event.origin || last_applied[event.scaler] >= event.step) continue;
    const Origin*& later = uncured[event.scaler];
    if (event.cause == OverflowCause::fault) later = &*event.origin;
    if (event.cause == OverflowCause::unknown && later != nullptr && later->module == event.origin->module)
      event.cause = OverflowCause::fault;
  }
  return events;
}

std::optional<double> value_too_large_to_cast(const OverflowEvent& event) {
  const bool runs_in_fp16 =
      event.origin && event.origin->pass == Pass::forward && event.origin->dtype == "fp16";
  if (!runs_in_fp16 || event.before.empty() || event.before.front().largest <= kFp16Largest)
    return std::nullopt;
  return event.before.front().largest;
}

}  // namespace ampscope
