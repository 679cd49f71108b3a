// From one voice's progress lines to records.
#pragma once

#include <vector>

#include "tracer/import/logs/log_formats.hpp"

namespace ampscope::import {

/// The lines of one format from one speaker.
struct ProgressAccount {
  LogHabits habits;
  std::vector<Progress> rows;
  bool has_true_steps = true;  ///< Otherwise its rows are merely counted.
};

/// Of rows that have no step yet: ranks without a prefix print each several times.
void remove_unnumbered_copies(std::vector<Progress>& rows);

/// Leaves one row for each step of each start of the job, and takes out values that are only placeholders.
void settle_rows(ProgressAccount& account);

/// The overflows, and the steps that the rows count and the overflows do not show. In order.
std::vector<Update> updates_of(const ProgressAccount& account, const std::vector<Update>& overflows);

/// Gives each row the pauses since the row before.
void add_pauses(std::vector<Progress>& rows, const std::vector<PauseLine>& pauses);

/// The steps' time includes the pauses.
struct TimedSteps {
  LoggedSteps steps;
  double checkpoint_seconds = 0;
  double evaluation_seconds = 0;
  bool counts_one_device = false;  ///< Its tokens are not the whole job's.
};

/// The time and the work of the steps, where the rows tell.
std::vector<TimedSteps> timed_steps_of(const ProgressAccount& account, const JobFacts& facts);

}  // namespace ampscope::import
