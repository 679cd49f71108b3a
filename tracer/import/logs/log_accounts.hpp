// The step lines of each print statement of each process, and what only all of them together can tell.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "tracer/import/logs/log_overflows.hpp"
#include "tracer/import/logs/step_lines.hpp"

namespace ampscope::import {

/// The lines of one format from one speaker.
struct ProgressAccount {
  LogHabits habits;
  std::vector<Progress> rows;
  bool has_true_steps = true;  ///< Otherwise its rows are merely counted.
  bool has_copies = false;     ///< Several ranks print each line under one prefix.
  bool has_loss = false;
  bool counts_epochs = false;  ///< Its lines' `total` is that of an epoch.
  std::int64_t ignored_counters = 0;

  /// A row stands for up to `stride` lines. The last has `lines_in_last` so far.
  std::int64_t stride = 1;
  std::int64_t lines_in_last = 0;
  std::int64_t merged_lines = 0;

  /// Memory is bounded: past 200,000 rows, neighbours are merged.
  void add(const Progress& row);
};

/// Leaves one row for each step of each start of the job, numbered through the whole run, with its own time
/// and without values that are only placeholders or cannot be true.
void settle_rows(ProgressAccount& account, const std::vector<Bar>& bars, const JobFacts& facts);

class Accounts {
 public:
  using Key = std::pair<Voice, int>;  ///< With the format.

  /// Returns whether the line tells of a new step.
  bool add(const ProgressLine& line);

  /// Joins the accounts of processes that followed each other, as after a restart on other hosts.
  std::map<Key, ProgressAccount> take() &&;

 private:
  bool repeats_another(const Key& key, const ProgressAccount& account) const;

  std::map<Key, ProgressAccount> accounts_;
  std::set<Key> copies_;  ///< Whose lines only repeat another rank's.
};

}  // namespace ampscope::import
