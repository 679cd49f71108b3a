// The single lines by which a job, its launcher, its scheduler, NCCL and the kernel tell what happened.
#pragma once

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/records/records.hpp"

namespace ampscope::import {

struct EventLine {
  LogEvent event;                 ///< Its rank is set only if the message itself names one.
  std::string tasks;              ///< Those that srun names, as in "0,4-7".
  bool is_of_a_launcher = false;  ///< One that starts several ranks, so that a task of srun's is no rank.
};

/// A pattern that each such line has.
std::string signs_of_event_lines();

std::optional<EventLine> event_in(const LogLine& line);

/// Python reports a signal as a negative exit code.
void set_exit_status(int code, LogEvent& event);

}  // namespace ampscope::import
