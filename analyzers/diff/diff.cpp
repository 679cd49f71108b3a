#include "analyzers/diff/diff.hpp"

#include <algorithm>
#include <cmath>

namespace ampscope {
namespace {

using namespace thresholds;

DiffedRun describe(const Run& run, const std::string& name, const Learning& learning) {
  DiffedRun result{.name = name,
                   .job = run.job,
                   .ranks = run.world_size.value_or(static_cast<int>(run.ranks.size())),
                   .recorded_ranks = static_cast<int>(run.traced_ranks().size()),
                   .losses = learning.losses,
                   .draws_random_numbers = draws_random_numbers(run),
                   .is_damaged = run.notes.damage_to_records() != nullptr};
  for (const JobLoss& loss : learning.losses)
    result.steps = std::max(result.steps, std::ssize(loss.readings));
  for (const Rank& rank : run.ranks) {
    result.steps = std::max(result.steps, std::ssize(rank.steps));
    result.has_tensors = result.has_tensors || !rank.numerics.tensors.empty();
    result.has_compiled_modules =
        result.has_compiled_modules ||
        std::ranges::count(rank.numerics.tensors, "(compiled)", &TensorDigest::name) > 0;
  }
  return result;
}

Likeness likeness_of(const Both<DiffedRun>& runs) {
  const JobSettings& first = runs[0].job;
  const JobSettings& second = runs[1].job;
  const bool same_ranks =
      runs[0].ranks == runs[1].ranks && first.layout == second.layout && first.stages == second.stages;
  return {.same_ranks = same_ranks,
          .same_split = same_ranks && first.micro_batches.value_or(1) == second.micro_batches.value_or(1) &&
                        first.chunks == second.chunks,
          .same_type = first.dtype == second.dtype};
}

/// The coarser of the two. An unknown type may be the coarsest, and fp32 on a GPU may be TF32.
FloatType rounding_type_of(const Both<DiffedRun>& runs) {
  const auto any_is = [&runs](FloatType type) {
    return std::ranges::any_of(runs, [type](const DiffedRun& run) {
      const FloatType own =
          run.recorded_ranks > 0 ? run.job.dtype.value_or(FloatType::bf16) : FloatType::bf16;
      return (own == FloatType::fp32 && run.job.on_gpu ? FloatType::fp16 : own) == type;
    });
  };
  for (const FloatType type : {FloatType::bf16, FloatType::fp16, FloatType::fp32}) {
    if (any_is(type)) return type;
  }
  return FloatType::fp64;
}

const RoundingBounds& bounds_of(FloatType type) {
  return type == FloatType::bf16   ? kRoundingInBf16
         : type == FloatType::fp16 ? kRoundingInFp16
         : type == FloatType::fp32 ? kRoundingInFp32
                                   : kRoundingInFp64;
}

bool has_log(const Diff& diff) { return std::ranges::count(diff.runs, 0, &DiffedRun::recorded_ranks) > 0; }

void pair_curves(const Both<Learning>& learning, Diff& diff) {
  for (const JobLoss& own : learning[0].losses) {
    const JobLoss* other = learning[1].loss_of(own.scaler);
    PairedCurve curve = other != nullptr ? pair_readings(own.readings, other->readings) : PairedCurve();
    if (curve.empty()) continue;
    diff.losses.push_back(std::move(curve));
    diff.loss_names.push_back(own.name);
  }
  if (!learning[0].norms.empty() && !learning[1].norms.empty())
    diff.norms = pair_readings(learning[0].norms.front().readings, learning[1].norms.front().readings);
}

/// Ranks may have swapped samples, and the global batch is the same.
bool is_dealt_differently(const DigestTallies& digests) {
  return digests.batches.differs() && digests.samples.steps.contains(digests.batches.first->step) &&
         !digests.samples.differs();
}

std::optional<Difference> data_difference(const Diff& diff) {
  return diff.digests.batches.steps.empty() ? diff.digests.samples.first : diff.digests.batches.first;
}

/// A sample has another digest once it is cast or padded otherwise, or read at a larger batch's stride.
bool is_data_excused(const Diff& diff) {
  const std::optional<Difference> data = data_difference(diff);
  if (!data || diff.losses.empty()) return false;
  const DigestTallies& digests = diff.digests;
  if (diff.likeness.same_arithmetic())
    return digests.losses.steps.contains(data->step) && !digests.losses.differs() &&
           !digests.weights.differs();
  // What the digests have once found equal, they can tell apart.
  const PairedReading& first_loss = diff.losses.front().front();
  if (data->step != first_loss.step || (digests.samples.differs() && digests.samples.first->error < 1.0))
    return false;
  const std::optional<Difference>& excess = diff.tensors.beyond_rounding;
  // The first module's output would be far off on other samples.
  if (const auto& modules = diff.tensors.modules; diff.tensors.modules_step == data->step && !modules.empty())
    return modules.front().forward && !(excess && excess->module == modules.front().module);
  const std::optional<double> correlation = batch_correlation(diff.losses.front());
  return correlation ? *correlation > kSameBatchesCorrelation
                     : first_loss.error() <= bounds_of(diff.rounding_type).first_loss;
}

std::optional<Difference> first_bits_of(const Diff& diff) {
  std::optional<Difference> first = diff.tensors.first_bits;
  if (!diff.data_is_excused) keep_earlier(first, data_difference(diff));
  const DigestTallies& digests = diff.digests;
  for (const Tally* tally : {&digests.weights, &digests.gradients, &digests.losses, &digests.learning_rates})
    keep_earlier(first, tally->first);
  if (!has_log(diff)) return first;
  for (const PairedCurve& curve : diff.losses) {
    const auto loss = std::ranges::find_if(curve, [](const PairedReading& each) { return each.error() > 0; });
    if (loss != curve.end()) keep_earlier(first, Difference{.step = loss->step, .values = loss->values});
  }
  return first;
}

std::optional<Difference> excess_in_losses(const Diff& diff, const PairedCurve& losses) {
  std::optional<Difference> first = first_jump(losses, bounds_of(diff.rounding_type), has_log(diff));
  // A gap has parted the runs by the end of its readings, and any other difference before then explains it.
  if (const std::optional<LossGap> gap = first_gap(losses)) {
    keep_earlier(first, Difference{.step = gap->last_step,
                                   .what = StepPart::forward,
                                   .evidence = DiffEvidence::loss_gap,
                                   .values = gap->means});
  }
  const std::optional<double> correlation = batch_correlation(losses);
  const bool knows_data = !diff.digests.batches.steps.empty() || !diff.digests.samples.steps.empty();
  if (!first && !knows_data && correlation && *correlation < kOtherBatchesCorrelation)
    return Difference{.step = losses.front().step, .evidence = DiffEvidence::loss_noise};
  return first;
}

std::optional<Difference> excess_in_norms(const Diff& diff) {
  if (const std::optional<GradientScale>& scale = diff.gradient_scale) {
    return Difference{.step = scale->first_step,
                      .what = StepPart::reduction,
                      .evidence = DiffEvidence::gradient_scale,
                      .values = Both<double>{1, scale->ratio}};
  }
  // Later norms move with the weights, far more than the loss does.
  const double allowed = bounds_of(diff.rounding_type).backward;
  for (const PairedReading& norm : diff.norms) {
    const Tally& weights = diff.digests.weights;
    const bool has_equal_weights =
        norm.step == 0 ||
        (weights.steps.contains(norm.step) && !(weights.differs() && weights.first->step <= norm.step));
    if (!has_equal_weights || norm.error() <= allowed || std::isinf(norm.error())) continue;
    return Difference{.step = norm.step,
                      .what = StepPart::backward,
                      .evidence = DiffEvidence::gradient_norm,
                      .values = norm.values,
                      .error = norm.error(),
                      .allowed_error = allowed};
  }
  return std::nullopt;
}

std::optional<Difference> first_beyond_rounding(const Diff& diff) {
  const DigestTallies& digests = diff.digests;
  std::optional<Difference> first = diff.tensors.beyond_rounding;
  if (!diff.data_is_excused) keep_earlier(first, data_difference(diff));
  if (diff.first_bits && diff.first_bits->role == TensorRole::batch && !diff.data_is_excused)
    keep_earlier(first, diff.first_bits);
  // No rounding comes before step 0.
  if (digests.weights.differs() && digests.weights.first->step == 0 && !diff.tensors.initial_weights_agree)
    keep_earlier(first, digests.weights.first);
  for (const PairedCurve& losses : diff.losses) keep_earlier(first, excess_in_losses(diff, losses));
  keep_earlier(first, excess_in_norms(diff));
  keep_earlier(first, digests.learning_rates.first);
  keep_earlier(first, digests.outcomes.first);
  return first;
}

/// A random state counts only where it shows: in a forward pass that differs from equal data and weights.
void blame_random_state(Both<const Run*> runs, Diff& diff) {
  if (!diff.likeness.same_split) return;
  std::optional<Difference> effect = diff.beyond_rounding;
  // Other dropout masks may move the loss by less than a narrow type's rounding could.
  if (const auto& bits = diff.first_bits;
      bits && bits->evidence == DiffEvidence::loss && bits->values &&
      std::abs((*bits->values)[0] / (*bits->values)[1] - 1) > kRoundingInFp32.first_loss)
    keep_earlier(effect, bits);
  if (!effect || effect->what != StepPart::forward || effect->evidence == DiffEvidence::loss_gap) return;
  std::vector<RankNumber> ranks = ranks_drawing_apart(runs, effect->step);
  if (ranks.empty()) return;
  diff.beyond_rounding = Difference{.step = effect->step,
                                    .what = StepPart::random_state,
                                    .evidence = DiffEvidence::random_state,
                                    .ranks = std::move(ranks),
                                    .module = effect->module};
}

/// The first bit that differs, unless the runs went on within rounding until something else happened.
std::optional<Difference> where_they_parted(const Diff& diff) {
  const std::optional<Difference>& beyond = diff.beyond_rounding;
  if (!beyond || !diff.first_bits) return beyond ? beyond : diff.first_bits;
  const bool is_consequence =
      beyond->evidence == DiffEvidence::loss_gap || beyond->evidence == DiffEvidence::loss_noise ||
      ((beyond->evidence == DiffEvidence::loss || beyond->evidence == DiffEvidence::skipped_step) &&
       beyond->step <= diff.first_bits->step + kStepsToShow);
  return is_consequence && diff.first_bits->step <= beyond->step ? diff.first_bits : beyond;
}

void add_context(const Diff& diff, std::optional<Difference>& difference) {
  if (!difference) return;
  const Tally& weights = diff.digests.weights;
  for (const std::int64_t step : weights.steps) {
    if (step <= difference->step && !(weights.differs() && weights.first->step <= step))
      difference->weights_equal_at = step;
  }
  // A loss alone cannot tell the data, the weights and the forward pass apart.
  if (difference->what == StepPart::forward && weights.steps.empty() && diff.digests.batches.steps.empty() &&
      diff.digests.samples.steps.empty() && diff.tensors.steps.empty())
    difference->what.reset();
  std::ranges::sort(difference->ranks);
}

/// Other data, weights or activations have a gradient of their own, whose size says nothing of a scale.
bool comes_before_the_loss(const Difference& difference) {
  if (difference.what != StepPart::forward) return difference.what && difference.what < StepPart::forward;
  return difference.evidence == DiffEvidence::tensor && difference.role != TensorRole::loss;
}

std::optional<DiffVerdict> verdict_of(const Diff& diff) {
  if (diff.beyond_rounding) return DiffVerdict::different;
  const DigestTallies& digests = diff.digests;
  const bool has_all_bits = digests.parameters_left_out.empty() &&
                            diff.runs[0].job.sharding == diff.runs[1].job.sharding &&
                            !(digests.weights.steps.empty() && digests.losses.steps.empty());
  const bool has_all_ranks = std::ranges::all_of(
      diff.runs, [](const DiffedRun& run) { return run.recorded_ranks >= run.ranks && !run.is_damaged; });
  if (diff.likeness.same_arithmetic() && !diff.first_bits && has_all_bits && has_all_ranks)
    return DiffVerdict::identical;
  const bool has_finite_loss = std::ranges::any_of(diff.losses, [](const PairedCurve& curve) {
    return std::ranges::any_of(curve,
                               [](const PairedReading& loss) { return std::isfinite(loss.values[0]); });
  });
  if (has_finite_loss || (!diff.tensors.modules.empty() && !diff.tensors.begins_apart))
    return DiffVerdict::rounding;
  return std::nullopt;
}

}  // namespace

Diff diff_runs(Both<const Run*> runs, const Both<std::string>& names) {
  const Both<Learning> learning{trace_learning(*runs[0]), trace_learning(*runs[1])};
  Diff diff{.runs = {describe(*runs[0], names[0], learning[0]), describe(*runs[1], names[1], learning[1])}};
  if (runs[0]->ranks.empty() || runs[1]->ranks.empty()) return diff;
  diff.likeness = likeness_of(diff.runs);
  diff.rounding_type = rounding_type_of(diff.runs);
  diff.digests = compare_digests(runs, diff.likeness);
  if (is_dealt_differently(diff.digests)) {
    diff.likeness.same_split = false;
    diff.digests = compare_digests(runs, diff.likeness);
  }
  diff.tensors = compare_tensors(runs, diff.likeness, bounds_of(diff.rounding_type));
  pair_curves(learning, diff);
  diff.gradient_scale =
      find_gradient_scale(diff.norms, diff.losses.empty() ? PairedCurve() : diff.losses.front());
  if (!diff.losses.empty()) diff.final_gap = final_gap(diff.losses.front());
  diff.data_is_excused = is_data_excused(diff);

  if (diff.likeness.same_arithmetic() || has_log(diff)) diff.first_bits = first_bits_of(diff);
  diff.beyond_rounding = first_beyond_rounding(diff);
  blame_random_state(runs, diff);
  if (diff.beyond_rounding && comes_before_the_loss(*diff.beyond_rounding)) diff.gradient_scale.reset();
  add_context(diff, diff.first_bits);
  add_context(diff, diff.beyond_rounding);
  diff.first = where_they_parted(diff);
  diff.verdict = verdict_of(diff);
  return diff;
}

}  // namespace ampscope
