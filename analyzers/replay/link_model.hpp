// How long a collective takes, by its size and its number of ranks.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analyzers/measure/bandwidth.hpp"
#include "analyzers/replay/graph.hpp"

namespace ampscope {

/// How a collective's latency grows with the ranks.
enum class Topology { ring, tree };

/// Time is linear in size between measured sizes. Sizes are bus bytes, which the number of ranks does not
/// change the cost of. Times are in nanoseconds.
class LinkModel {
 public:
  struct Point {
    double bus_bytes = 0;
    double time = 0;
  };

  /// `points` rise in size. Their first gives the latency, and the one with the most data the rate.
  LinkModel(std::vector<Point> points, int ranks);
  static LinkModel straight(double latency, double bytes_per_second, int ranks);

  double latency() const { return points_.front().time; }
  /// Of large messages, in bytes a second.
  double rate() const;
  int ranks() const { return ranks_; }
  double smallest_measured() const { return points_[1].bus_bytes; }
  double largest_measured() const { return points_.back().bus_bytes; }

  double time(double bus_bytes) const;

  /// The same shape, with the latency, and the time beyond it, multiplied.
  LinkModel scaled(double latency_factor, double time_factor) const;
  LinkModel with_rate(double bytes_per_second) const { return scaled(1, rate() / bytes_per_second); }
  LinkModel with_ranks(int ranks, Topology topology) const;

 private:
  std::vector<Point> points_;
  int ranks_;
};

/// What a run's own collectives say of its link.
struct LinkFit {
  LinkModel link;
  bool latency_measured = false;  ///< If not, the messages were too alike to tell it from the rate.
  std::int64_t transfers = 0;
  Interval sizes;  ///< The smallest and the largest, in bus bytes.
};

/// What is taken where nothing was measured: NCCL's floor between H100s, and Gloo's over TCP.
inline constexpr double usual_latency(bool on_gpu) { return on_gpu ? 20'000 : 200'000; }

/// How many bytes' time a collective takes on each rank's link. Gloo has no reduce-scatter, and runs an
/// allreduce for it.
double wire_bytes(CollectiveOp op, std::optional<int> ranks, double bytes, bool on_gpu);

/// From the steady steps' collectives that have a size and a time. Each purpose may have a link of its own.
std::map<Purpose, LinkFit> fit_links(const Run& run, bool on_gpu);

/// A pipeline's, from its messages up to their receivers' ends. A match ends with the sender, whose data may
/// only have reached a buffer.
std::optional<LinkFit> fit_messages(std::span<const StepGraph> graphs, bool on_gpu);

/// From the rows of `op` whose number of ranks is the nearest to `ranks`. Nothing if there is none.
std::optional<LinkModel> link_of_baseline(const std::vector<BandwidthRow>& rows, int ranks,
                                          CollectiveOp op = CollectiveOp::allreduce);

}  // namespace ampscope
