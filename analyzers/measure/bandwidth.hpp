#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// The collectives of one operation, size and group. Times and rates are medians; rates are in bytes a
/// second.
struct BandwidthRow {
  CollectiveOp op = CollectiveOp::unknown;
  std::optional<std::int64_t> bytes;
  /// Where sizes vary from step to step, a row has those between two powers of two, and `bytes` is their
  /// median.
  std::optional<Interval> sizes;
  std::optional<int> ranks;
  std::string group;
  std::string dtype;
  std::string algorithm;
  std::string protocol;
  std::int64_t count = 0;
  std::optional<Nanoseconds> transfer;
  Nanoseconds total_transfer = 0;
  std::optional<Nanoseconds> wait;  ///< Of the rank that waited longest.
  std::optional<double> algbw;
  std::optional<double> busbw;
  std::int64_t concurrent = 0;           ///< How many were in flight together with others.
  std::optional<double> combined_busbw;  ///< Of all that were in flight together with them.
  bool lower_bound = false;
  std::optional<Nanoseconds> in_place_transfer;  ///< nccl-tests' second measurement.
  std::optional<double> baseline_busbw;
  std::optional<double> baseline_share;
};

/// nccl-tests' factor from algorithm bandwidth to bus bandwidth.
std::optional<double> bus_factor(CollectiveOp op, std::optional<int> ranks);

/// The link test's other collectives time its pairs, or keep its ranks in step.
inline bool is_swept_by_link_test(CollectiveOp op, std::optional<std::int64_t> bytes) {
  return op == CollectiveOp::allreduce && bytes >= 1024;
}

/// By operation, then size.
std::vector<BandwidthRow> measure_bandwidth(const Run& run, QualityNotes& notes);

/// Gives each row the baseline's bus bandwidth at its size, interpolated between the nearest two.
std::vector<BandwidthRow> with_baseline(std::vector<BandwidthRow> rows,
                                        const std::vector<BandwidthRow>& baseline, QualityNotes& notes);

}  // namespace ampscope
