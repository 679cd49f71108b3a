// Where each recorded attempt took up the job, and whether all its state came back.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/cause.hpp"
#include "analyzers/numerics/learning.hpp"

namespace ampscope {

/// A piece of state that a resume did not restore: `weights`, `optimizer`, `schedule` or `data`.
struct LostState {
  Cause cause = Cause::weights;
  std::int64_t job_step = 0;  ///< The first after the resume.
  bool is_last_attempt = true;
  /// Of `weights`: those that did not come back, and their share. Empty if all are lost.
  std::vector<std::string> modules;
  double share = 1;
  bool are_initial = false;  ///< They are those that the job began with.
  /// The loss, or for `schedule` the learning rate, on either side of the resume.
  std::optional<double> before;
  std::optional<double> after;
  std::int64_t went_back_to = 0;  ///< Of `data`: the job's step whose batch came first.
};

struct Resumes {
  /// The job's own number for step 0 of each earlier attempt, and then of the last. Nothing where unknown.
  std::vector<std::optional<std::int64_t>> starts;
  std::vector<LostState> lost;
  bool was_checked = false;
  /// Over all the attempts, by the job's own steps. Empty unless the last attempt was resumed.
  std::vector<JobLoss> losses;

  std::int64_t last_start() const { return starts.empty() ? 0 : starts.back().value_or(0); }
  /// How many of an earlier attempt's steps the later ones build on.
  std::int64_t steps_kept_of(std::size_t attempt) const;
};

Resumes follow_resumes(const Run& run, const Learning& learning);

}  // namespace ampscope
