// The steps of the job as a whole. One ends when its last rank has ended it, so a delay counts once.
#pragma once

#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

struct JobStep {
  std::int64_t number = 0;
  Nanoseconds time = 0;
  bool warm_up = false;
  bool steady = false;
  bool skipped = false;
  bool has_detail = false;     ///< On any rank.
  bool is_hosts_time = false;  ///< Of a GPU's host, on some rank.
  /// The longest on any rank.
  Nanoseconds replay = 0;
  Nanoseconds sampling = 0;
  Nanoseconds paused = 0;
  TimeBy<Pause> pauses;
  RankNumber paused_rank;  ///< The one that has `paused`.
};

struct JobSteps {
  std::vector<JobStep> steps;  ///< By number.
  /// From the first process's start, and to the last one's end. Nothing if the input is only a part of the
  /// run.
  std::optional<Nanoseconds> before;
  std::optional<Nanoseconds> after;
  TimeBy<Pause> pauses_after;

  /// Of any rank's step that is not cut short.
  std::size_t index_of(std::int64_t number) const;
};

JobSteps find_job_steps(const Run& run);

}  // namespace ampscope
