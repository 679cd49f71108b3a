// A database that is built from a spool while its job runs.
//
// Each process is read segment by segment. A round takes the steps that all of them have completed, writes
// them as parts of their own, and analyzes them together for the merged tables. The database has no journal:
// until it is complete the spool is the recording, with what has been reduced kept in packed form.
#pragma once

#include <chrono>
#include <set>

#include "cli/output/size_keeper.hpp"

namespace ampscope::cli {

class GrowingDatabase {
 public:
  /// `path` is an empty file. `shown_path` is the name that messages use.
  GrowingDatabase(std::string spool, std::string path, const std::string& shown_path);

  /// Does a bounded piece of work. False if there is none for now.
  bool advance(bool is_last);
  /// Takes in the rest of the spool, and closes the file. Returns how many processes it holds.
  std::size_t complete();

 private:
  using Stretches = std::vector<std::pair<ProcessFeed*, PendingRecords::Stretch>>;

  void find_processes(bool is_last);
  std::optional<std::int64_t> common_end() const;
  Stretches choose_round(bool is_idle, bool is_forced) const;
  Stretches round_without_laggards(bool is_last);
  void write_round(const Stretches& stretches);

  std::string spool_;
  std::string path_;
  store::DatabaseWriter database_;
  SizeKeeper size_;
  std::map<std::string, std::unique_ptr<ProcessFeed>> feeds_;  ///< By path.
  std::vector<ProcessFeed*> active_;                           ///< Those with records yet to write.
  std::set<const ProcessFeed*> laggards_;  ///< No round waits for these until they have more to give.
  std::optional<std::chrono::steady_clock::time_point> held_up_since_;
  std::int64_t match_ids_ = 0;
  std::chrono::steady_clock::time_point next_search_;
};

}  // namespace ampscope::cli
