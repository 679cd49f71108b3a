// A log may hold the lines of several frameworks and of several ranks, all about the same steps. Each
// format on each rank gets its own account. The fullest is used, with what the others add to its steps.
#pragma once

#include "tracer/import/logs/log_accounts.hpp"
#include "tracer/records/process_writer.hpp"

namespace ampscope::import {

/// All that a log has said of its steps.
struct LogSteps {
  std::map<Accounts::Key, ProgressAccount> accounts;
  std::map<Speaker, std::vector<Bar>> bars;
  std::vector<PauseLine> pauses;
  OverflowReader overflows;
  JobFacts facts;
};

/// Sends the updates, the times and the events, which are in order. Returns whether there was an update.
bool send_steps(LogSteps steps, const std::vector<LogEvent>& events, ProcessWriter& writer);

}  // namespace ampscope::import
