// What a step's exposed communication is made of, and when each bucket of gradients moves.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// A bucket with this share of the gradients is as bad as a single one.
inline constexpr double kNearlyAll = 0.9;

/// Medians over the steady steps of all ranks. Times count from the step's start.
struct BucketTimes {
  int position = 0;  ///< Among the step's gradient reductions.
  std::optional<std::int64_t> bytes;
  Nanoseconds ready = 0;
  Nanoseconds launched = 0;
  Nanoseconds started = 0;
  Nanoseconds finished = 0;
  Nanoseconds hidden = 0;
};

/// Means over steady steps. The four parts add up to the ranks' mean exposed comm.
struct Exposure {
  std::optional<Nanoseconds>
      wait;              ///< Beyond what the last rank to arrive has. With one rank it is in the others.
  Nanoseconds tail = 0;  ///< The last bucket, or all that backward is too short to hide.
  Nanoseconds recoverable = 0;  ///< Gradient traffic that backward could hide.
  Nanoseconds other = 0;        ///< Collectives that do not reduce gradients.

  TimeBy<Purpose> other_by_purpose;  ///< Before the overlaps between them are taken out.

  Nanoseconds step = 0;
  Nanoseconds backward = 0;           ///< Of the micro-batch that reduces.
  bool backward_assumed = false;      ///< It is not marked, so it is taken as two thirds of compute.
  Nanoseconds gradient_transfer = 0;  ///< How long the link carries gradients.
  std::optional<std::int64_t> gradient_bytes;
  std::string gradient_dtype;
  int reductions = 0;  ///< In the usual step.
  int rounds = 1;      ///< How often that step reduces the same buckets.
  /// Each round is an evaluation of a closure, as in L-BFGS, and needs its own reduced gradients.
  bool has_closure = false;
  Nanoseconds fastest_transfer = 0;  ///< Of the run's collectives: a bound on the link's latency.
  std::vector<BucketTimes> buckets;

  Nanoseconds without_wait() const { return tail + recoverable + other; }
};

/// Nothing without steady steps that communicate.
std::optional<Exposure> analyze_exposure(const Run& run, QualityNotes& notes);

}  // namespace ampscope
