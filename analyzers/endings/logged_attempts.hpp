// The events of a job's logs, sorted into its attempts.
#pragma once

#include "analyzers/endings/job_end.hpp"
#include "analyzers/model/run.hpp"

namespace ampscope {

/// An event, and what its place in its log adds.
struct Seen {
  const LogEvent* event = nullptr;
  const Log* log = nullptr;
  /// Its own, or else that of the next event that has one, which is no earlier.
  std::optional<Nanoseconds> time;
  std::int64_t later_lines = 0;  ///< The step lines after it, in its log and attempt.

  /// The event's, or else that of its file's name.
  std::optional<int> rank() const;
  /// Whether the logs show that it came first. Of two logs, that needs times.
  bool precedes(const Seen& other) const;
};

struct LoggedAttempt {
  std::vector<Seen> events;  ///< Log by log, and each in its order.
  std::int64_t base = 0;     ///< The steps that were done before it began.
  std::optional<std::int64_t> last_step;
  std::optional<double> steps_left_in_epoch;
  std::optional<Nanoseconds>
      first_time;  ///< These two are of its steps, or of its events if it has no steps.
  std::optional<Nanoseconds> last_time;
  const Log* log_of_steps = nullptr;
  bool names_files = false;  ///< The input has several logs.
  bool has_dumps = false;    ///< A flight recorder shows the ranks' queues.

  bool is_at_the_end_of_an_epoch() const { return steps_left_in_epoch && *steps_left_in_epoch <= 1; }
  Quote quote(const Seen& seen) const;
  std::vector<std::string> hosts_of(const std::vector<RankNumber>& ranks) const;
};

/// Oldest first. Empty if no log has events.
std::vector<LoggedAttempt> logged_attempts(const Run& run);

/// Nothing if either is unknown. A time that has no year gets the other's.
std::optional<Nanoseconds> time_between(std::optional<Nanoseconds> from, std::optional<Nanoseconds> until);

}  // namespace ampscope
