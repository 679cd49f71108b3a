// From one voice's progress lines to records.
#pragma once

#include <vector>

#include "tracer/import/logs/log_accounts.hpp"

namespace ampscope::import {

/// The overflows, and the steps that the rows count and the overflows do not show. In order.
std::vector<Update> updates_of(const ProgressAccount& account, const std::vector<Update>& overflows);

/// Gives each row the pauses since the row before.
void add_pauses(std::vector<Progress>& rows, const std::vector<PauseLine>& pauses);

struct TimedSteps {
  LoggedSteps steps;
  bool counts_one_device = false;  ///< Its tokens are not the whole job's.
};

/// The time and the work of the steps, where the rows tell.
std::vector<TimedSteps> timed_steps_of(const ProgressAccount& account, const JobFacts& facts);

/// The rows that stand next to one of the events, or at either end of a start, as events of their own.
std::vector<LogEvent> progress_events(const ProgressAccount& account, const std::vector<LogEvent>& events);

}  // namespace ampscope::import
