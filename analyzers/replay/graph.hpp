// One step of a job as a graph: each rank's work, the collectives that join ranks, and who needs which.
//
// A place on a rank is how much of its own work it has done, in nanoseconds: its time without its waiting,
// and without what a busy link slowed it by. The graph holds no waits. They come out of playing it.
#pragma once

#include <cmath>
#include <functional>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

/// A rank's part in a collective.
struct Member {
  std::uint32_t rank = 0;  ///< An index into StepGraph::ranks.
  double launch = 0;       ///< These two are places.
  double needed = kNever;
  double delay = 0;  ///< From when it could begin to when it does.
  double time = 0;   ///< From the start of the transfer to its own end.
  bool waits_for_others = true;
  bool was_awaited = false;  ///< If not, `needed` follows from the purpose.
  bool receives = false;
};

/// A collective, or a message between two ranks. Its transfer starts when all members have launched it.
struct Operation {
  CollectiveOp op = CollectiveOp::unknown;
  Purpose purpose = Purpose::other;
  std::optional<int> ranks;  ///< Of its group, of which the members may be only a part.
  double bytes = 0;          ///< 0 if unknown.
  double element_bytes = 0;  ///< Likewise.
  double transfer = 0;
  bool crosses_hosts = false;
  bool gathers_again = false;  ///< For backward, the parameters that forward let go.
  bool is_new = false;         ///< An edit made it, and only a model of the link can time it.
  double repeats = 1;          ///< How many of its kind it stands for, once it has been timed.
  std::vector<Member> members;
  std::vector<std::uint32_t> after;  ///< The operations that it queues behind.

  void set_transfer(double time);
  bool reduces_whole_gradients() const {
    return purpose == Purpose::gradients && op == CollectiveOp::allreduce;
  }
};

/// A WorkPiece, from one place to another.
struct Piece {
  double start = 0;
  double end = 0;
  WorkKind kind = WorkKind::compute;
  Phase phase = Phase::outside;
  StringId kernel = kNoString;
  StringId module = kNoString;
};

struct PhaseSpan {
  double start = 0;
  double end = 0;
  Phase phase = Phase::outside;
};

struct RankGraph {
  RankNumber number;
  std::size_t peers = 0;       ///< Equal for ranks that do the same work.
  double start = 0;            ///< When it began the step, after the first rank that did.
  double work = 0;             ///< Its last place.
  double gradient_window = 0;  ///< The work from its first gradient to its last.
  bool host_bound = false;     ///< Its GPU waits for its host for a tenth of the step or more.
  std::shared_ptr<const std::vector<Piece>> pieces = std::make_shared<std::vector<Piece>>();

  /// They follow each other without a gap, from its first place to its last.
  std::vector<PhaseSpan> phases() const;
};

struct StepGraph {
  std::optional<std::int64_t> number;
  Nanoseconds origin = 0;    ///< Where its times count from, on the first rank's clock.
  Nanoseconds measured = 0;  ///< On its slowest rank.
  std::vector<RankGraph> ranks;
  std::vector<Operation> operations;  ///< In the order in which they ended.
  /// When each rank ends if nothing is changed. Empty if `start` says nothing, so that each rank starts as it
  /// ends.
  std::vector<double> replayed_ends;
  bool messages_take_turns = false;  ///< The two directions between two ranks were seen to share a queue.
  bool has_modules = false;

  /// What queued behind a removed one queues behind what that did.
  void remove_operations(const std::function<bool(std::size_t)>& is_removed);
};

/// Lengthens and shortens stretches of a rank's work.
class Warp {
 public:
  /// Takes stretches in order. None gets shorter than nothing.
  void lengthen(double from, double to, double more);
  bool empty() const { return stretches_.empty(); }
  /// Where a place comes to lie.
  double operator()(double place) const;
  /// The same for pieces. It is fast where they come nearly in order.
  std::vector<Piece> operator()(std::vector<Piece> pieces) const;

 private:
  struct Stretch {
    double from = 0;
    double to = 0;
    double more_before = 0;
    double more = 0;
  };
  /// `begun` counts the stretches that begin at the place or before it.
  double moved(double place, std::size_t begun) const;

  std::vector<Stretch> stretches_;
};

/// Takes a warp for each rank.
void apply_warps(const std::vector<Warp>& warps, StepGraph& graph);

/// For each rank, its members in the order of the operations.
std::vector<std::vector<Member*>> members_by_rank(StepGraph& graph);

}  // namespace ampscope
