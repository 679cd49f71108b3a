// What the analyzers make of the records of a whole run, in the form that the database keeps for SQL.
// No report reads these back: they are worked out afresh from the records.
#pragma once

#include <optional>
#include <string>

#include "tracer/records/records.hpp"

namespace ampscope {

/// Times are on the process's own clock.
struct MergedStep {
  std::int64_t step = 0;
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  Nanoseconds host_start = 0;
  Nanoseconds host_end = 0;
  bool steady = false;
  Outcome outcome = Outcome::unknown;
  int replays = 0;
  std::optional<double> loss_scale;
  std::optional<double> loss;
  std::optional<Nanoseconds> compute;
  std::optional<Nanoseconds> exposed_comm;
  std::optional<Nanoseconds> exposed_copy;
  std::optional<Nanoseconds> idle;
  std::optional<Nanoseconds> overlapped;
};

struct MergedCollective {
  std::optional<std::int64_t> step;
  CollectiveOp op = CollectiveOp::unknown;
  std::optional<std::int64_t> bytes;
  std::string dtype;
  std::string group;
  std::optional<std::int64_t> sequence;
  std::optional<int> ranks;
  std::optional<int> bucket;
  std::string algorithm;
  std::string protocol;
  std::optional<int> device;
  Nanoseconds launch = 0;
  std::optional<Nanoseconds> start;
  std::optional<Nanoseconds> end;
  std::optional<std::int64_t> match;
  std::optional<Nanoseconds> wait;
  std::optional<Nanoseconds> transfer;
};

}  // namespace ampscope
