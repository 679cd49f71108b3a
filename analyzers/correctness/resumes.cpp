// Any one piece of state that came back tells which checkpoint an attempt resumed from. The other pieces are
// then held against that checkpoint. Without the recording that saved it, they are held against each other.
#include "analyzers/correctness/resumes.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "analyzers/base/statistics.hpp"
#include "analyzers/correctness/module_names.hpp"
#include "analyzers/cross_rank/checkpoints.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

struct Attempt {
  std::span<const Rank> ranks;
  std::optional<std::int64_t> start;
  std::vector<JobLoss> losses;

  /// The first rank stands for the attempt. It is also the one that saves, where only one does.
  const Fingerprints& prints() const { return ranks.front().numerics.fingerprints; }
};

/// An attempt, and what is known of the checkpoint that it loaded.
struct Resume {
  const Attempt& resumed;
  const Attempt* saver = nullptr;
  const TrainingState* saved = nullptr;
  const Attempt* original = nullptr;  ///< The one that began at step 0.

  std::int64_t step() const { return *resumed.start; }
  const TrainingState& loaded() const { return *resumed.prints().first_state(); }
};

Resume locate(Attempt& attempt, std::span<const Attempt> earlier) {
  Resume resume{attempt};
  attempt.start = own_start_of(attempt.prints());
  const bool is_stated = attempt.prints().first_state()->job_step > 0;
  for (const Attempt& each : earlier | std::views::reverse) {
    if (each.start == 0) resume.original = &each;
    if (!each.start || resume.saved != nullptr) continue;
    const TrainingState* saved = is_stated ? each.prints().checkpoint_at(*attempt.start - *each.start)
                                           : checkpoint_loaded(each.prints(), attempt.prints());
    if (saved != nullptr) attempt.start = *each.start + saved->step;
    if (saved != nullptr || (resume.saver == nullptr && each.start < attempt.start)) resume.saver = &each;
    resume.saved = saved;
  }
  return resume;
}

/// Of the loss: its level before the resume, and its first value after.
void add_losses(const Resume& resume, LostState& lost) {
  constexpr std::ptrdiff_t kRecent = 5;
  if (resume.saver == nullptr || resume.saver->losses.empty() || resume.resumed.losses.empty()) return;
  const std::vector<Reading>& readings = resume.saver->losses.front().readings;
  const auto end =
      std::ranges::lower_bound(readings, resume.step() - *resume.saver->start, {}, &Reading::step);
  for (const Reading& each : std::span(end - std::min(kRecent, end - readings.begin()), end)) {
    if (std::isfinite(each.value)) lost.before = std::max(lost.before.value_or(each.value), each.value);
  }
  lost.after = resume.resumed.losses.front().readings.front().value;
}

/// A checkpoint may hold the weights in another type, or their average. So weights that merely differ from
/// it count as lost only if the loss has jumped too.
std::optional<LostState> lost_weights(const Resume& resume) {
  if (resume.saver == nullptr) return std::nullopt;
  const Fingerprints& saver = resume.saver->prints();
  const std::int64_t step = resume.step() - *resume.saver->start;
  const auto last_sample = std::ranges::upper_bound(saver.weights, step, {}, &WeightDigests::step);
  if (last_sample == saver.weights.begin()) return std::nullopt;
  const WeightsByName trained = weights_by_name(saver, &*std::prev(last_sample));
  const WeightsByName initial =
      resume.original != nullptr ? first_weights_of(resume.original->prints()) : WeightsByName();
  const Fingerprints& own = resume.resumed.prints();

  std::vector<std::string> differing;
  std::vector<std::string> reset;
  std::set<std::string> all;
  for (const auto& [parameter, weight, gradient] : own.digested(own.first_weights())) {
    const auto key = std::pair(std::string_view(parameter->name), parameter->elements);
    const auto before = trained.find(key);
    const auto at_first = initial.find(key);
    const bool has_first = at_first != initial.end();
    if (!weight || before == trained.end() || (has_first && at_first->second == before->second)) continue;
    all.insert(parameter->name);
    if (weight != before->second) differing.push_back(parameter->name);
    if (has_first && weight == at_first->second) reset.push_back(parameter->name);
  }
  LostState lost{.cause = Cause::weights, .are_initial = !reset.empty()};
  add_losses(resume, lost);
  const bool has_jumped = lost.before && lost.after > *lost.before + kSpikeRise * std::abs(*lost.before);
  const bool is_of_checkpoint = std::prev(last_sample)->step == step;
  if (reset.empty() && !(has_jumped && is_of_checkpoint && !differing.empty())) return std::nullopt;
  // With another seed, only the weights that start at a constant are seen to be reset.
  const std::vector<std::string>& names =
      is_of_checkpoint && (has_jumped || reset.empty()) ? differing : reset;
  lost.are_initial = names.size() == reset.size();
  lost.share = share(names.size(), all.size());
  if (names.size() < all.size()) lost.modules = outermost_modules(names, all);
  return lost;
}

std::optional<LostState> lost_optimizer(const Resume& resume) {
  // get_state_dict() runs one step to make the state that it then loads into.
  constexpr std::int64_t kStepsOfANewOptimizer = 1;
  const TrainingState& loaded = resume.loaded();
  bool is_lost = false;
  if (resume.saved != nullptr) {
    is_lost = (resume.saved->optimizer_tensors > 0 && loaded.optimizer_tensors == 0) ||
              (resume.saved->optimizer_steps > kStepsOfANewOptimizer && loaded.optimizer_steps &&
               loaded.optimizer_steps <= kStepsOfANewOptimizer);
  } else if (resume.step() > kSearchSteps) {
    // An optimizer that makes its state in its first step shows a count only at the second.
    is_lost = std::ranges::any_of(resume.resumed.prints().states, [](const TrainingState& each) {
      return !each.at_checkpoint && each.optimizer_steps &&
             each.optimizer_steps <= each.step + kStepsOfANewOptimizer;
    });
  }
  if (!is_lost) return std::nullopt;
  return LostState{.cause = Cause::optimizer};
}

std::optional<LostState> lost_schedule(const Resume& resume) {
  const TrainingState& loaded = resume.loaded();
  const Rank& rank = resume.resumed.ranks.front();
  LostState lost{.cause = Cause::schedule, .after = loaded.learning_rate};
  if (resume.saved == nullptr) {
    // A schedule by epochs may still be in its first.
    const bool goes_by_steps = 2 * rank.numerics.scheduler_ticks.size() > rank.steps.size();
    return loaded.schedule_steps == 0 && goes_by_steps ? std::optional(lost) : std::nullopt;
  }
  lost.before = resume.saved->learning_rate;
  // A schedule by epochs may be saved before or after it advances.
  if (loaded.schedule_steps)
    return loaded.schedule_steps == 0 && resume.saved->schedule_steps > 0 ? std::optional(lost)
                                                                          : std::nullopt;
  // The loop sets the rate itself, from its count of steps.
  const std::optional<double> first =
      resume.original != nullptr ? resume.original->prints().first_state()->learning_rate : std::nullopt;
  return first && lost.after == first && lost.before != first ? std::optional(lost) : std::nullopt;
}

/// Whether the loader had just ended a pass, and the job is not known to shuffle anew for each.
bool may_start_over(const Fingerprints& saver, std::int64_t step, int batches_in_a_step) {
  const auto next = std::ranges::lower_bound(saver.epochs, step, {}, &Epoch::step);
  if (next == saver.epochs.begin()) return false;
  const Epoch& last = *std::prev(next);
  const bool has_ended = (next != saver.epochs.end() && next->step == step) ||
                         (last.batches && (step - last.step + 1) * batches_in_a_step > last.batches);
  return has_ended && saver.data_at(last.step) == saver.data_at(saver.epochs.front().step);
}

std::optional<LostState> lost_place(const Resume& resume, int batches_in_a_step) {
  const Fingerprints& own = resume.resumed.prints();
  if (own.data_at(0) == std::nullopt) return std::nullopt;
  const auto first =
      own.steps | std::views::take(kRepeatedBatches) | std::views::transform(&StepDigest::data);
  if (std::ssize(std::set<std::optional<Hash>>(first.begin(), first.end())) < kRepeatedBatches)
    return std::nullopt;
  for (const Attempt* earlier : {resume.saver, resume.original}) {
    if (earlier == nullptr) continue;
    const std::vector<StepDigest>& steps = earlier->prints().steps;
    const std::int64_t step = resume.step() - *earlier->start;
    if (earlier->prints().data_at(step) == first.front()) return std::nullopt;
    const auto match = std::ranges::search(steps, first, {}, &StepDigest::data);
    if (match.empty() || match.front().step >= step) continue;
    // A job that reads every epoch in one order comes back to its batches by itself.
    const auto again =
        std::ranges::search(std::span(match.begin() + 1, steps.end()), first, {}, &StepDigest::data);
    if (!again.empty() &&
        (step - match.front().step) % std::max<std::int64_t>(1, again.front().step - match.front().step) == 0)
      return std::nullopt;
    if (may_start_over(resume.saver->prints(), resume.step() - *resume.saver->start, batches_in_a_step))
      return std::nullopt;
    return LostState{.cause = Cause::data, .went_back_to = *earlier->start + match.front().step};
  }
  return std::nullopt;
}

std::vector<JobLoss> joined_losses(const std::vector<Attempt>& attempts) {
  std::vector<JobLoss> joined = attempts.back().losses;
  for (JobLoss& whole : joined) {
    whole.readings.clear();
    for (const Attempt& attempt : attempts) {
      const auto own = std::ranges::find(attempt.losses, whole.scaler, &JobLoss::scaler);
      if (own == attempt.losses.end() || !attempt.start) continue;
      std::erase_if(whole.readings, [&](const Reading& each) { return each.step >= *attempt.start; });
      for (const Reading& each : own->readings)
        whole.readings.push_back({each.step + *attempt.start, each.value, each.applied});
    }
  }
  return joined;
}

}  // namespace

std::int64_t Resumes::steps_kept_of(std::size_t attempt) const {
  std::int64_t until = last_start();
  for (const std::optional<std::int64_t>& later : std::span(starts).subspan(attempt + 1))
    until = std::min(until, later.value_or(until));
  return std::max<std::int64_t>(0, until - starts[attempt].value_or(until));
}

Resumes follow_resumes(const Run& run, const Learning& learning) {
  std::vector<Attempt> attempts;
  attempts.reserve(run.earlier_attempts.size() + 1);
  for (const std::vector<Rank>& ranks : run.earlier_attempts) attempts.push_back({ranks});
  attempts.push_back({run.traced_ranks()});

  Resumes resumes;
  for (std::size_t place = 0; place < attempts.size(); ++place) {
    Attempt& attempt = attempts[place];
    const bool is_last = place + 1 == attempts.size();
    if (attempt.ranks.empty() || attempt.prints().first_state() == nullptr) continue;
    const Resume resume = locate(attempt, std::span(attempts).first(place));
    if (is_last && resume.step() == 0) break;
    attempt.losses = is_last ? learning.losses : trace_learning(run, attempt.ranks).losses;
    if (resume.step() == 0) continue;
    resumes.was_checked = true;
    for (std::optional<LostState> lost : {lost_weights(resume), lost_optimizer(resume), lost_schedule(resume),
                                          lost_place(resume, run.job.micro_batches.value_or(1))}) {
      if (!lost) continue;
      lost->job_step = resume.step();
      lost->is_last_attempt = is_last;
      resumes.lost.push_back(std::move(*lost));
    }
  }
  for (const Attempt& each : attempts) resumes.starts.push_back(each.start);
  if (resumes.last_start() > 0) resumes.losses = joined_losses(attempts);
  return resumes;
}

}  // namespace ampscope
