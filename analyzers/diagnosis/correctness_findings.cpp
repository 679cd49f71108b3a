#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

std::optional<RankNumber> only_one(const std::vector<RankNumber>& ranks) {
  return ranks.size() == 1 ? std::optional(ranks.front()) : std::nullopt;
}

Finding ranks_diverged(const ReplicasDiffer& difference) {
  // A frozen parameter that differs is often a statistic that each rank keeps for itself.
  const bool is_certain = difference.is_trainable && !difference.is_presumed;
  return {.id = FindingId::ranks_diverged,
          .severity = is_certain ? Severity::critical : Severity::warning,
          .rank = only_one(difference.odd_ranks()),
          .ranks = difference.odd_ranks(),
          .step = difference.equal_in.value_or(difference.found_in),
          .cause = difference.is_reduced == false ? Cause::not_reduced : Cause::weights,
          .module = difference.parameters.front(),
          .details = difference};
}

Finding duplicate_data(const RepeatedData& repeats) {
  return {.id = FindingId::duplicate_data,
          .severity = repeats.share >= kOverlappingShare ? Severity::warning : Severity::info,
          .ranks = repeats.ranks,
          .step = repeats.step,
          .cause = repeats.cause,
          .details = repeats};
}

void add_not_training(const TrainingCheck& check, Findings& findings) {
  for (const IdleWeights& idle : check.idle) {
    // A weight in no optimizer also spoils the norm that the others are clipped by.
    // One that only stands still may be waiting for the warm-up to end.
    const bool matters =
        idle.share >= kNotableIdleWeights || idle.cause == Cause::not_in_optimizer ||
        (idle.cause == Cause::unknown && idle.last_step - idle.first_step >= 5 * kStepsWithoutTraining);
    findings.push_back({.id = FindingId::not_training,
                        .severity = matters ? Severity::warning : Severity::info,
                        .cause = idle.cause,
                        .module = idle.modules.front(),
                        .details = idle});
  }
  if (const auto& kept = check.gradients_kept)
    findings.push_back({.id = FindingId::not_training, .cause = Cause::never_zeroed, .details = *kept});
  if (const auto& zero = check.zero_rate) {
    findings.push_back({.id = FindingId::not_training,
                        .rank = only_one(zero->ranks),
                        .ranks = zero->ranks,
                        .step = zero->from,
                        .cause = Cause::zero_learning_rate,
                        .details = *zero});
  }
}

Finding bad_resume(const LostState& lost) {
  return {.id = FindingId::bad_resume,
          .severity = Severity::warning,
          .step = lost.is_last_attempt ? std::optional<std::int64_t>(0) : std::nullopt,
          .job_step = lost.job_step,
          .cause = lost.cause,
          .module = lost.modules.empty() ? "" : lost.modules.front(),
          .details = lost};
}

}  // namespace

Findings find_incorrect_training(const Figures& figures) {
  const Correctness& checks = figures.correctness;
  Findings findings;
  if (checks.replicas.difference) findings.push_back(ranks_diverged(*checks.replicas.difference));
  for (const RepeatedData& each : checks.data.repeats) findings.push_back(duplicate_data(each));
  add_not_training(checks.training, findings);
  for (const LostState& each : checks.resumes.lost) findings.push_back(bad_resume(each));
  return findings;
}

}  // namespace ampscope
