// Which ranks have been in a collective for too long, and who is missing from it.
#pragma once

#include <memory>
#include <vector>

#include "analyzers/diagnosis/details/stopped.hpp"
#include "analyzers/model/run.hpp"

namespace ampscope {

/// The waits in one collective share their lists.
using SharedRanks = std::shared_ptr<const std::vector<RankNumber>>;

/// What shows that a rank waits. A launch returns at once, so a host runs on until it synchronises or its
/// launch queue is full, and where it stops says little of where its GPU did.
enum class WaitSign {
  certain,     ///< The collective is open, lacks a member, is disputed, or is queued behind such a one.
  busy_gpu,    ///< It is the last launched, and kernels are recorded: it or some earlier work has not ended.
  still_host,  ///< It is the last launched, and the host stands still. It may well have ended.
};

struct Wait {
  const Rank* rank = nullptr;
  CollectiveName collective;
  std::optional<int> group_size;
  std::optional<Nanoseconds> time;
  std::optional<std::int64_t> step;
  SharedRanks absent;  ///< Members of the group that never entered it.
  SharedRanks
      finished;  ///< Members that completed it, which they could not have without this rank. May be null.
  SharedRanks silent;  ///< Members of which no input tells. May be null.
  WaitSign sign = WaitSign::certain;
  std::vector<RankNumber> members;  ///< Of its group, as far as known. Only set if the sign is not certain.
  /// For a collective with no kernel record: how many more the host has launched since.
  std::optional<std::size_t> launched_since;
};

/// For each traced rank, the first collective in which it has waited for over `limit` for a rank that never
/// came or that made another call, or else the first that never ended, or else the last that it launched.
std::vector<Wait> find_waits(const Run& run, Nanoseconds limit);

/// For each rank with a dump or a watchdog's lines, the first collective that had not completed.
std::vector<Wait> find_dumped_waits(const Run& run);

}  // namespace ampscope
