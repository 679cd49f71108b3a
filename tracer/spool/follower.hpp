// A live spool as a source of its recent records.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope {

/// Keeps about the last `steps` steps of each process, and reads only what is new.
class SpoolFollower {
 public:
  SpoolFollower(std::string spool, std::size_t steps);
  SpoolFollower(SpoolFollower&&) noexcept;
  ~SpoolFollower();

  /// Call it before each refresh. Returns how many processes there are.
  std::size_t find_processes();

  /// One source for each process, valid until the next call. Each keeps up to `detail_records` of its latest
  /// detail, and with 0 reads none.
  std::vector<Source> refresh(std::size_t detail_records);

  /// Whether `record` or any process was still writing at the last refresh.
  bool is_live() const { return is_live_; }

  /// From the end of one step to the end of the next, among those that were read.
  std::optional<Nanoseconds> longest_step() const;

 private:
  class FollowedProcess;

  std::string spool_;
  std::size_t steps_;
  std::map<std::string, std::unique_ptr<FollowedProcess>> processes_;  ///< By path.
  std::set<std::string> unreadable_;
  std::vector<std::string> lost_;  ///< Those that have been so for long enough to tell.
  bool is_live_ = false;
};

}  // namespace ampscope
