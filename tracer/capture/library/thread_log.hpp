#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tracer/capture/library/recorder.hpp"

namespace ampscope::capture {

/// What the end of a range has to know of its start. It fits in a range's id.
struct RangeFate {
  enum class Role : std::uint16_t { plain, step, collective };

  std::uint16_t is_recorded : 1 = 0;
  spool::Shelf shelf : 2 = spool::Shelf::lasting;
  Role role : 2 = Role::plain;
  std::uint16_t slot : 11 = 0;  ///< Of a collective that is not recorded, among the last ones.
};

/// What one of the job's threads writes to, without a lock.
class ThreadLog {
 public:
  /// The calling thread's. Null when nothing is recorded.
  static ThreadLog* get() { return current_ != nullptr ? current_ : create(); }
  static void forget_after_fork();

  /// Call it once for each event, whose records then stay in one segment.
  Stream& stream(spool::Shelf shelf) {
    Stream& own = streams_[static_cast<std::size_t>(shelf)];
    if (recorder.follow_segments(own) && !is_named_) write_name(own);
    return own;
  }

  Recorder& recorder;
  std::int64_t thread;
  /// When the thread entered the NCCL function that it is in, or 0.
  std::int64_t in_nccl_since = 0;

  /// The ranges pushed in one domain, and what became of each, so that its pop is treated alike.
  struct Nesting {
    std::size_t depth = 0;
    std::vector<RangeFate> fates;
  };

  Nesting& nesting(std::uint16_t domain) {
    if (domain >= nestings_.size()) nestings_.resize(domain + 1);
    return nestings_[domain];
  }

 private:
  ThreadLog(Recorder& owner, std::int64_t id);
  void write_name(Stream& into);
  static ThreadLog* create();
  static void destroy(void* log);

  static inline thread_local constinit ThreadLog* current_ = nullptr;
  std::array<Stream, spool::kShelfCount> streams_;
  bool is_named_ = false;
  std::vector<Nesting> nestings_;
};

}  // namespace ampscope::capture
