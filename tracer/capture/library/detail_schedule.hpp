// Which steps have detail. docs/reference/recording.md gives the rules.
//
// Ranks exchange no message. They agree because the rules depend on a step's number, or on the pace of the
// steps, which synchronous training makes the same on every rank.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>

#include "tracer/spool/format.hpp"

namespace ampscope::capture {

/// Notices a lasting change of pace, and repeated stalls.
class PaceWatch {
 public:
  /// Single steps say little, since a host that runs ahead of its GPU has short ones and then a long one.
  static constexpr std::int64_t kBlockSteps = 10;

  /// Takes the steps in order. One that had another reason to be slow has no time. True if a window should
  /// open.
  bool add(std::int64_t step, std::optional<std::int64_t> time);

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

  double time_in_block_ = 0;
  std::int64_t steps_in_block_ = 0;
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
  /// A checkpoint, an evaluation or a compilation is under way.
  void pause_passes();
  /// From the first call on, the pace is judged by these times, which come some steps late.
  void device_took(std::int64_t step, std::int64_t time);

  /// At most 1% of the steps after the first window.
  static bool is_periodic(std::int64_t step);

 private:
  bool is_in_first_window(std::int64_t step, std::uint64_t detail_bytes);
  void judge_pace(std::int64_t step, std::int64_t time);
  bool follows_a_change(std::int64_t step);

  spool::Manifest& shared_;
  PaceWatch pace_;
  bool has_device_times_ = false;
  bool wants_window_ = false;
  std::int64_t step_ = spool::kNoStep;
  std::int64_t step_began_ = 0;
  std::int64_t last_paused_ = spool::kNoStep;
  std::set<std::int64_t>
      disturbed_;  ///< Steps that have not been judged yet, and that tracing or a pause slowed.
  std::optional<std::int64_t> first_step_;
  std::int64_t steps_begun_ = 0;
  std::uint64_t bytes_before_steps_ = 0;
  std::int64_t first_window_end_ = spool::kNoStep;
};

}  // namespace ampscope::capture
