#include "analyzers/replay/forecast.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace ampscope {
namespace {

constexpr std::int64_t kKiB = 1 << 10;

/// Powers of two, from the size that makes hundreds of buckets to the one that makes one.
std::vector<Prediction> sweep_bucket_size(const Predictor& predictor, Change change) {
  double total = 0;
  for (const Payload& gradient : predictor.workload().gradients) total += gradient.own_bytes;
  std::vector<Prediction> predictions;
  constexpr std::int64_t kLargest = std::int64_t{1} << 40;
  for (std::int64_t size = 16 * kKiB; size <= kLargest; size *= 2) {
    change.bucket_size = size;
    if (predictor.gap_for(change)) break;
    if (static_cast<double>(size) * 512 >= total) predictions.push_back(predictor.predict(change));
    if (static_cast<double>(size) >= total) break;
  }
  return predictions;
}

std::vector<Prediction> sweep_ranks(const Predictor& predictor, Change change) {
  const int wanted = change.ranks.value_or(predictor.workload().ranks);
  std::set<int> counts{wanted, predictor.workload().ranks};
  const int replica = predictor.workload().ranks / predictor.workload().data_ranks.value_or(1);
  for (std::int64_t ranks = replica; ranks <= std::max(64, std::min(wanted, 1 << 16) * 8); ranks *= 2)
    counts.insert(static_cast<int>(ranks));
  std::vector<Prediction> predictions;
  for (const int ranks : counts) {
    change.ranks = ranks;
    if (!predictor.gap_for(change)) predictions.push_back(predictor.predict(change));
  }
  return predictions;
}

std::vector<Prediction> sweep_chunks(const Predictor& predictor, Change change) {
  const std::optional<int> recorded = predictor.workload().chunks;
  if (!recorded) return {};
  std::set<int> counts{*recorded, change.chunks.value_or(*recorded)};
  for (int chunks = std::max(1, *recorded / 2); chunks / 8 <= *recorded && chunks <= 1024; chunks *= 2)
    counts.insert(chunks);
  std::vector<Prediction> predictions;
  for (const int chunks : counts) {
    change.chunks = chunks;
    if (!predictor.gap_for(change)) predictions.push_back(predictor.predict(change));
  }
  return predictions;
}

std::vector<Prediction> alternatives_to(const Predictor& predictor, const Prediction& unchanged) {
  const int twice_the_chunks = 2 * std::min(predictor.workload().chunks.value_or(1), 1 << 29);
  std::vector<Prediction> worthwhile;
  for (const Change& change :
       {Change{.without_straggler = true}, {.without_resharding = true}, {.chunks = twice_the_chunks}}) {
    if (predictor.gap_for(change)) continue;
    Prediction prediction = predictor.predict(change);
    if (is_worth_telling(unchanged.step - prediction.step, unchanged.step))
      worthwhile.push_back(std::move(prediction));
  }
  std::ranges::stable_sort(worthwhile, {}, &Prediction::step);
  return worthwhile;
}

/// The largest size that is as good as any: each further bucket has costs that the model knows only roughly.
const Prediction* pick(const std::vector<Prediction>& by_size) {
  if (by_size.empty()) return nullptr;
  const Nanoseconds shortest = std::ranges::min(by_size, {}, &Prediction::step).step;
  return &*std::find_if(by_size.rbegin(), by_size.rend(),
                        [=](const Prediction& each) { return each.step <= shortest + shortest / 200; });
}

void search(Forecast& forecast) {
  const Predictor& predictor = forecast.predictor;
  const Workload& workload = predictor.workload();
  const Prediction unchanged = forecast.answer;
  forecast.alternatives = alternatives_to(predictor, unchanged);
  Nanoseconds to_beat = unchanged.step;
  const auto consider = [&](const Prediction* candidate) {
    if (candidate == nullptr || !is_worth_telling(to_beat - candidate->step, unchanged.step)) return;
    forecast.best = Recommendation{*candidate, unchanged.step - candidate->step};
    forecast.answer = *candidate;
    to_beat = candidate->step;
  };
  consider(pick(forecast.by_bucket_size));
  forecast.best_bucket_size = forecast.best;

  // bf16 has the range of fp32. In fp16, one large gradient would overflow.
  const Change narrow{.comm_dtype = "bf16"};
  if (workload.buckets.empty() || workload.comm_dtype != "fp32" || predictor.gap_for(narrow)) return;
  forecast.by_bucket_size_in_16_bits = sweep_bucket_size(predictor, narrow);
  const Prediction cast_alone = predictor.predict(narrow);
  const Prediction* both = pick(forecast.by_bucket_size_in_16_bits);
  consider(both != nullptr && both->step < cast_alone.step - cast_alone.step / 200 ? both : &cast_alone);
}

}  // namespace

std::optional<Nanoseconds> Forecast::gain_of(const Change& change) const {
  const bool of_work_alone = change == Change{.speed_ups = change.speed_ups};
  if (!predictor.replays_well() || !(of_work_alone || predictor.knows_the_link()) ||
      predictor.gap_for(change))
    return std::nullopt;
  return predictor.gain_of(change);
}

Forecast make_forecast(Predictor predictor, const Change& asked) {
  Forecast forecast{.predictor = std::move(predictor), .searched = asked == Change{}};
  forecast.answer = forecast.predictor.predict(asked);
  forecast.by_bucket_size = sweep_bucket_size(forecast.predictor, asked);
  forecast.by_ranks = sweep_ranks(forecast.predictor, asked);
  forecast.by_chunks = sweep_chunks(forecast.predictor, asked);
  if (forecast.searched && forecast.predictor.can_advise()) search(forecast);

  return forecast;
}

}  // namespace ampscope
