// Which steps have detail. docs/reference/recording.md gives the rules.
//
// Ranks exchange no message. They agree because the rules depend on a step's number, or on the pace of the
// steps, which synchronous training makes the same on every rank.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "tracer/spool/format.hpp"

namespace ampscope::capture {

/// Notices a lasting change of pace, and repeated stalls.
class PaceWatch {
 public:
  /// Single steps say little, since a host that runs ahead of its GPU has short ones and then a long one.
  static constexpr std::int64_t kBlockSteps = 10;

  /// Call as each step begins. True if a window should open.
  bool step_begins(std::int64_t step, std::int64_t now);
  /// The steps that are under way have another reason to be slow.
  void disregard_block() { block_start_.reset(); }

 private:
  /// Lets through a few windows at once, and then fewer and fewer, so that a job whose pace never settles
  /// does not fill its recording with them.
  struct Allowance {
    double most = 0;
    double left = most;
    bool is_wanted = false;

    bool take_if_wanted(double more);
  };

  void judge();

  std::optional<std::int64_t> block_start_;
  std::deque<double> blocks_;
  double blocks_seen_ = 0;
  double slowest_pace_ = 0;  ///< Among the changes so far.
  Allowance for_changes_{.most = 4};
  Allowance for_stalls_{.most = 2};
};

class DetailSchedule {
 public:
  enum class Verdict { summary, detail, wanted_detail };

  static constexpr std::int64_t kFirstSteps = 200;
  static constexpr std::uint64_t kFirstBytes = 64 << 20;

  /// `shared` is the manifest that the machine's processes map.
  explicit DetailSchedule(spool::Manifest& shared) : shared_(shared) {}

  /// `detail_bytes` is what the process has written so far.
  Verdict step_begins(std::int64_t step, std::int64_t now, std::uint64_t detail_bytes);
  /// A checkpoint, an evaluation or a compilation begins or ends.
  void pause_passes() { pace_.disregard_block(); }

  /// Whether a process that has begun no step has written its share.
  bool ends_before_steps(std::uint64_t detail_bytes) const {
    return !first_step_ && detail_bytes > kFirstBytes;
  }

  /// At most 1% of the steps after the first window.
  static bool is_periodic(std::int64_t step);

 private:
  bool is_in_first_window(std::int64_t step, std::uint64_t detail_bytes);
  bool follows_a_change(std::int64_t step, std::int64_t now);

  spool::Manifest& shared_;
  PaceWatch pace_;
  std::optional<std::int64_t> first_step_;
  std::int64_t steps_begun_ = 0;
  std::uint64_t bytes_before_steps_ = 0;
  std::int64_t first_window_end_ = spool::kNoStep;
};

}  // namespace ampscope::capture
