// A collective on one rank, and the same collective across ranks.
#pragma once

#include <optional>
#include <vector>

#include "analyzers/base/intervals.hpp"
#include "analyzers/base/packed_list.hpp"
#include "analyzers/model/ids.hpp"
#include "tracer/records/records.hpp"

namespace ampscope {

constexpr bool is_point_to_point(CollectiveOp op) {
  return op == CollectiveOp::send || op == CollectiveOp::recv || op == CollectiveOp::sendrecv;
}

/// A send and its receive are one collective, with one sequence number.
constexpr CollectiveOp counted_as(CollectiveOp op) {
  return is_point_to_point(op) ? CollectiveOp::sendrecv : op;
}

/// Whether no rank can finish the operation before the last one has begun it.
constexpr bool synchronises_ranks(CollectiveOp op) {
  using enum CollectiveOp;
  return op == allreduce || op == allgather || op == reducescatter || op == alltoall || op == barrier ||
         op == unknown;
}

/// One collective on one rank, however many witnesses saw it.
struct Collective {
  Nanoseconds launch = 0;
  Interval time;            ///< Empty at `launch` when it is not timed.
  Nanoseconds ready = 0;    ///< When the compute that was launched before it had ended.
  Nanoseconds hidden = 0;   ///< The part of `time` with compute beside it.
  Nanoseconds awaited = 0;  ///< Its last stretch, in which compute had stopped and did not go on.
  std::optional<std::int64_t> bytes;
  std::optional<std::int64_t> sequence;
  std::optional<StepIndex> step;
  std::optional<int> device;
  std::optional<int> ranks;
  std::optional<int> bucket;
  std::optional<int> peer;     ///< As a rank within the group: see Run::peer_of.
  StringId dtype = kNoString;  ///< These ids are in Run::strings.
  StringId group = kNoString;
  StringId algorithm = kNoString;
  StringId protocol = kNoString;
  StringId unit = kNoString;  ///< The FSDP unit whose parameters or gradients it carries.
  CollectiveOp op = CollectiveOp::unknown;
  bool timed = true;  ///< False when its kernel is not in the trace.
  bool open = false;
  bool is_outside_windows = false;  ///< It is among its rank's last, which are kept only to tell of a hang.
  Purpose purpose = Purpose::other;
  bool purpose_known = false;       ///< From a mark or its group's description. If not, it is a guess.
  int sharing = 1;                  ///< How many collectives share its kernel.
  std::optional<MatchIndex> match;  ///< Set if it was found on another rank too.

  bool reduces_gradients() const { return purpose == Purpose::gradients; }
  bool measured() const { return timed && !open && !is_outside_windows; }
};

/// All but `match`, which is known later and kept beside the packed rows.
template <>
struct Packing<Collective> {
  static constexpr std::size_t kColumns = 25;
  static void columns(auto& row, auto& column) {
    column(row.launch);
    column(row.time.start, row.launch);
    column(row.time.end, row.time.start);
    column(row.ready, row.launch);
    column(row.hidden);
    // Most collectives are hidden at first, and awaited for all the rest.
    column(row.awaited, row.time.length() - row.hidden);
    column(row.bytes);
    column(row.sequence);
    column(row.step);
    column(row.device);
    column(row.ranks);
    column(row.bucket);
    column(row.peer);
    column(row.dtype);
    column(row.group);
    column(row.algorithm);
    column(row.protocol);
    column(row.op);
    column(row.timed);
    column(row.open);
    column(row.is_outside_windows);
    column(row.purpose);
    column(row.purpose_known);
    column(row.unit);
    column(row.sharing);
  }
};

/// The match of each of a rank's collectives. It takes no memory until one has a match.
class MatchColumn {
 public:
  explicit MatchColumn(std::size_t collectives = 0) : collectives_(collectives) {}

  std::optional<MatchIndex> operator[](std::size_t collective) const {
    if (matches_.empty() || matches_[collective] == 0) return std::nullopt;
    return MatchIndex(matches_[collective] - 1);
  }
  void set(std::size_t collective, MatchIndex match) {
    matches_.resize(collectives_);
    matches_[collective] = static_cast<std::uint32_t>(match.get() + 1);
  }

 private:
  std::size_t collectives_;
  std::vector<std::uint32_t> matches_;
};

/// A rank's collectives, by launch. They are packed, so each is read by value.
class Collectives {
 public:
  Collectives() = default;
  explicit Collectives(PackedList<Collective> rows) : rows_(std::move(rows)) {}

  std::size_t size() const { return rows_.size(); }
  bool empty() const { return rows_.empty(); }
  Collective back() const { return (*this)[size() - 1]; }
  IndexIterator<Collectives, Collective> begin() const { return {*this, 0}; }
  IndexIterator<Collectives, Collective> end() const { return {*this, size()}; }
  Collective operator[](std::size_t index) const {
    Collective collective = rows_[index];
    collective.match = matches_[index];
    return collective;
  }
  std::vector<Collective> launched_in(Interval window) const;

  const MatchColumn& matches() const { return matches_; }
  void set_matches(MatchColumn matches) { matches_ = std::move(matches); }

 private:
  PackedList<Collective> rows_;
  MatchColumn matches_;
};

/// What holds for one collective on all the ranks that ran it.
struct Match {
  CollectiveOp op = CollectiveOp::unknown;
  StringId dtype = kNoString;
  StringId group = kNoString;
  StringId algorithm = kNoString;
  StringId protocol = kNoString;
  std::optional<std::int64_t> bytes;  ///< The most that a member gives.
  std::optional<int> ranks;           ///< Of its group.
  int members = 0;                    ///< The ranks that it was found on.
  std::optional<Nanoseconds> transfer;
  Nanoseconds longest = 0;  ///< Of the members' durations.
  bool complete = false;    ///< Every rank of the group is a member, so `transfer` holds no waiting.
  bool shares_kernel = false;
  bool sizes_differ = false;

  /// Of a member that took this long. Nothing if there is no other member to wait for.
  std::optional<Nanoseconds> wait_of(Nanoseconds duration) const {
    if (members < 2 || !transfer) return std::nullopt;
    return std::max<Nanoseconds>(0, duration - *transfer);
  }
};

template <>
struct Packing<Match> {
  static constexpr std::size_t kColumns = 13;
  static void columns(auto& row, auto& column) {
    column(row.op);
    column(row.dtype);
    column(row.group);
    column(row.algorithm);
    column(row.protocol);
    column(row.bytes);
    column(row.ranks);
    column(row.members);
    column(row.transfer);
    column(row.longest);
    column(row.complete);
    column(row.shares_kernel);
    column(row.sizes_differ);
  }
};

/// A collective's match with itself, which is all there is when no other rank shows it.
Match lone_match(const Collective& collective, std::optional<int> world_size);

}  // namespace ampscope
