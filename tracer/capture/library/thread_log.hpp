#pragma once

#include <cstdint>
#include <vector>

#include "tracer/capture/library/recorder.hpp"

namespace ampscope::capture {

/// What one of the job's threads writes to, without a lock.
class ThreadLog {
 public:
  /// The calling thread's. Null when nothing is recorded.
  static ThreadLog* get() { return current_ != nullptr ? current_ : create(); }
  static void forget_after_fork();

  Recorder& recorder;
  Stream stream;
  std::int64_t thread;
  /// When the thread entered the NCCL function that it is in, or 0.
  std::int64_t in_nccl_since = 0;

  /// The ranges pushed in one domain, and whether each was recorded, so that its pop is treated alike.
  struct Nesting {
    std::size_t depth = 0;
    std::vector<std::uint8_t> recorded;
  };

  Nesting& nesting(std::uint16_t domain) {
    if (domain >= nestings_.size()) nestings_.resize(domain + 1);
    return nestings_[domain];
  }

 private:
  ThreadLog(Recorder& owner, std::int64_t id) : recorder(owner), stream(owner.new_stream(id)), thread(id) {}
  static ThreadLog* create();
  static void destroy(void* log);

  static inline thread_local constinit ThreadLog* current_ = nullptr;
  std::vector<Nesting> nestings_;
};

}  // namespace ampscope::capture
