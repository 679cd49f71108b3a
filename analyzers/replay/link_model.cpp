#include "analyzers/replay/link_model.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzers/base/quantiles.hpp"
#include "analyzers/base/statistics.hpp"
#include "analyzers/measure/bursts.hpp"

namespace ampscope {
namespace {

constexpr double kSecond = 1e9;
constexpr std::int64_t kSmallMessage = 4096;

double hops(int ranks, Topology topology) {
  const double count = std::max(ranks, 2);
  return topology == Topology::ring ? count - 1 : std::log2(count);
}

/// Bursts of one count and size. Gloo runs several collectives at once, so only a burst has a time of its
/// own.
struct BurstKind {
  double count = 0;
  double bus_bytes = 0;
  double time = 0;  ///< The median.
  double seen = 0;
};

/// Least squares of time = count x latency + bytes x cost, with each kind's error relative to its time.
std::optional<double> latency_by_regression(const std::vector<BurstKind>& kinds) {
  const auto [small, large] =
      std::ranges::minmax(kinds, {}, [](const BurstKind& kind) { return kind.bus_bytes / kind.count; });
  constexpr double kEnoughSpread = 4;
  if (large.bus_bytes / large.count < kEnoughSpread * small.bus_bytes / small.count) return std::nullopt;
  double cc = 0, cb = 0, bb = 0, ct = 0, bt = 0;  // NOLINT(readability-isolate-declaration)
  for (const BurstKind& kind : kinds) {
    const double count = kind.count / kind.time;
    const double bytes = kind.bus_bytes / kind.time;
    cc += kind.seen * count * count;
    cb += kind.seen * count * bytes;
    bb += kind.seen * bytes * bytes;
    ct += kind.seen * count;
    bt += kind.seen * bytes;
  }
  return std::max(0.0, share(ct * bb - bt * cb, cc * bb - cb * cb));
}

/// Collectives that carry next to nothing, such as barriers and a loss that is logged.
std::optional<double> latency_of_small_collectives(const Run& run) {
  constexpr std::int64_t kFewest = 5;
  Quantiles times;
  for (const Match& match : run.matches) {
    const bool small = match.op == CollectiveOp::barrier ||
                       (match.op == CollectiveOp::allreduce && match.bytes && *match.bytes <= kSmallMessage);
    if (small && match.complete && match.ranks > 1 && match.transfer)
      times.add(static_cast<double>(*match.transfer));
  }
  // Many of them queue behind a bucket.
  return times.count() < kFewest ? std::nullopt : times.at(0.25);
}

/// The bursts whose largest collective has one purpose.
struct Bursts {
  std::map<std::pair<std::size_t, double>, Quantiles> times;  ///< By count and bus bytes.
  std::optional<Interval> sizes;
  std::int64_t transfers = 0;
  int ranks = 0;
};

void add_burst(const Run& run, const Rank& rank, const Burst& burst, std::map<Purpose, Bursts>& all) {
  if (burst.bus_bytes <= 0 || burst.time.length() <= 0) return;
  double bus_bytes = 0;
  std::optional<Collective> largest;
  for (const std::uint32_t index : burst.collectives) {
    const Collective each = rank.collectives[index];
    const Match match = *run.match_of(each);
    bus_bytes += wire_bytes(each.op, match.ranks, static_cast<double>(*match.bytes), each.device.has_value());
    if (!largest || each.bytes > largest->bytes) largest = each;
  }
  if (!rank.steps.empty() && !(largest->step && rank[*largest->step].steady)) return;
  Bursts& bursts = all[largest->purpose];
  bursts.times[{burst.collectives.size(), bus_bytes}].add(static_cast<double>(burst.time.length()));
  bursts.ranks =
      std::max(bursts.ranks, is_point_to_point(largest->op) ? 2 : run.match_of(*largest)->ranks.value_or(0));
  bursts.transfers += std::ssize(burst.collectives);
  const std::int64_t size = std::llround(share(bus_bytes, burst.collectives.size()));
  bursts.sizes = spanning(bursts.sizes, {size, size});
}

LinkFit fit_of(const Bursts& bursts, std::optional<double> small_collectives, bool on_gpu) {
  std::vector<BurstKind> kinds;
  BurstKind total;
  for (const auto& [key, lengths] : bursts.times) {
    const BurstKind& kind = kinds.emplace_back(BurstKind{static_cast<double>(key.first), key.second,
                                                         static_cast<double>(*lengths.whole_at(0.5)),
                                                         static_cast<double>(lengths.count())});
    total.count += kind.seen * kind.count;
    total.bus_bytes += kind.seen * kind.bus_bytes;
    total.time += kind.seen * kind.time;
  }
  auto measured = latency_by_regression(kinds);
  if (!measured) measured = small_collectives;
  // The rate takes up whatever time the latency leaves, so that the recorded traffic adds up.
  const double latency =
      std::min(measured.value_or(usual_latency(on_gpu)), (measured ? 0.95 : 0.5) * total.time / total.count);
  const double rate = total.bus_bytes * kSecond / (total.time - total.count * latency);
  return {LinkModel::straight(latency, rate, bursts.ranks), measured.has_value(), bursts.transfers,
          *bursts.sizes};
}

}  // namespace

LinkModel::LinkModel(std::vector<Point> points, int ranks) : points_(std::move(points)), ranks_(ranks) {
  const Point first = points_.front();
  if (first.bus_bytes == 0) return;
  // Small messages all take about the latency, in no order. Large ones show it only as an intercept.
  const double floor = std::ranges::min(points_, {}, &Point::time).time;
  const Point second = points_.size() > 1 ? points_[1] : Point{};
  const double intercept =
      std::lerp(first.time, second.time, first.bus_bytes / (first.bus_bytes - second.bus_bytes));
  const bool at_the_floor = points_.size() > 1 && first.bus_bytes <= kSmallMessage;
  points_.insert(points_.begin(), {0, at_the_floor ? floor : std::clamp(intercept, 0.0, floor)});
}

LinkModel LinkModel::straight(double latency, double bytes_per_second, int ranks) {
  return {{{0, latency}, {bytes_per_second, latency + kSecond}}, ranks};
}

double LinkModel::rate() const {
  const Point& last = points_.back();
  // A baseline of small messages alone shows no rate, only a bound on it.
  const double moving = last.time > 2 * latency() ? last.time - latency() : last.time;
  return last.bus_bytes * kSecond / moving;
}

double LinkModel::time(double bus_bytes) const {
  const auto above = std::ranges::upper_bound(points_, bus_bytes, {}, &Point::bus_bytes);
  const Point& below = *std::prev(above);
  if (above == points_.end()) return below.time + (bus_bytes - below.bus_bytes) * kSecond / rate();
  return std::lerp(below.time, above->time,
                   (bus_bytes - below.bus_bytes) / (above->bus_bytes - below.bus_bytes));
}

LinkModel LinkModel::scaled(double latency_factor, double time_factor) const {
  LinkModel result = *this;
  for (Point& point : result.points_)
    point.time = latency() * latency_factor + std::max(0.0, point.time - latency()) * time_factor;
  // One more point keeps the rate exact, however long the latency has become.
  const double cost = time_factor * kSecond / rate();
  const Point last = result.points_.back();
  const double more = 2 * result.latency() / cost;
  if (last.time <= 2 * result.latency())
    result.points_.push_back({last.bus_bytes + more, last.time + more * cost});
  return result;
}

LinkModel LinkModel::with_ranks(int ranks, Topology topology) const {
  LinkModel result = ranks == ranks_ ? *this : scaled(hops(ranks, topology) / hops(ranks_, topology), 1);
  result.ranks_ = ranks;
  return result;
}

double wire_bytes(CollectiveOp op, std::optional<int> ranks, double bytes, bool on_gpu) {
  // Measured over TCP: Gloo's handshakes for an allgather's halves queue behind the other direction's data.
  constexpr double kGlooAllgather = 1.35;
  if (!on_gpu && op == CollectiveOp::allgather) bytes *= kGlooAllgather;
  const bool as_allreduce = op == CollectiveOp::reducescatter && !on_gpu;
  return bytes * bus_factor(as_allreduce ? CollectiveOp::allreduce : op, ranks).value_or(1);
}

std::map<Purpose, LinkFit> fit_links(const Run& run, bool on_gpu) {
  constexpr std::size_t kMostRanks = 4;  // The others have the same bursts.
  const std::size_t witnesses = std::min(run.ranks.size(), kMostRanks);
  std::map<Purpose, Bursts> all;
  for (const Rank& rank : std::span(run.ranks).first(witnesses))
    for_each_burst(run, rank, [&](const Burst& burst) { add_burst(run, rank, burst, all); });
  const std::optional<double> small_collectives =
      all.empty() ? std::nullopt : latency_of_small_collectives(run);
  std::map<Purpose, LinkFit> fits;
  for (auto& [purpose, bursts] : all) {
    bursts.transfers /= static_cast<std::int64_t>(witnesses);
    fits.emplace(purpose, fit_of(bursts, small_collectives, on_gpu));
  }
  return fits;
}

std::optional<LinkFit> fit_messages(std::span<const StepGraph> graphs, bool on_gpu) {
  Bursts messages{.ranks = 2};
  for (const StepGraph& graph : graphs) {
    for (const Operation& each : graph.operations) {
      if (each.purpose != Purpose::pipeline || each.bytes <= 0 || each.transfer < 1) continue;
      messages.times[{1, each.bytes}].add(each.transfer);
      messages.sizes = spanning(messages.sizes, {std::llround(each.bytes), std::llround(each.bytes)});
      ++messages.transfers;
    }
  }
  return messages.sizes ? std::optional(fit_of(messages, std::nullopt, on_gpu)) : std::nullopt;
}

std::optional<LinkModel> link_of_baseline(const std::vector<BandwidthRow>& rows, int ranks, CollectiveOp op) {
  std::map<int, std::map<double, std::vector<double>>> by_ranks;
  for (const BandwidthRow& row : rows) {
    if (row.op != op || !(row.ranks > 1) || !(row.bytes > 0) || !(row.transfer > 0)) continue;
    by_ranks[*row.ranks][static_cast<double>(*row.bytes) * bus_factor(op, row.ranks).value_or(1)].push_back(
        static_cast<double>(*row.transfer));
  }
  if (by_ranks.empty()) return std::nullopt;
  const auto& [nearest, sizes] = *std::ranges::min_element(
      by_ranks, {}, [ranks](const auto& each) { return std::abs(std::log(share(each.first, ranks))); });
  std::vector<LinkModel::Point> points;
  for (const auto& [bus_bytes, times] : sizes) points.push_back({bus_bytes, *median(times)});
  return LinkModel(std::move(points), nearest);
}

}  // namespace ampscope
