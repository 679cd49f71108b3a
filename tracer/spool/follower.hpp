// A live spool as a source of its recent records.
#pragma once

#include <map>
#include <memory>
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

  /// One source for each process, valid until the next call. Files that have been removed are read to their
  /// end.
  std::vector<Source> refresh();

  /// Whether `record` or any process was still writing at the last refresh.
  bool is_live() const { return is_live_; }

  /// From the end of one step to the end of the next, in the whole spool.
  std::optional<Nanoseconds> longest_step() const;

 private:
  class FollowedProcess;

  std::string spool_;
  std::size_t steps_;
  std::map<std::string, std::unique_ptr<FollowedProcess>> processes_;  ///< By path.
  bool is_live_ = false;
};

}  // namespace ampscope
