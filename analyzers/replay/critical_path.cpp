#include "analyzers/replay/critical_path.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "analyzers/base/statistics.hpp"
#include "analyzers/replay/graph_builder.hpp"
#include "analyzers/replay/simulation.hpp"

namespace ampscope {
namespace {

constexpr std::size_t kMostEntries = 200;

class PathTotals {
 public:
  PathTotals(const Run& run, const StepGraph& graph, bool on_gpu)
      : run_(run), graph_(graph), on_gpu_(on_gpu) {}

  void add(const PathLink& link) {
    const RankGraph& rank = graph_.ranks[link.rank];
    const double time = link.end - link.start;
    if (link.operation) {
      const Operation& operation = graph_.operations[*link.operation];
      add({rank.number, PathCategory::comm, std::string(name_of(operation.op)), 0, {}, operation.purpose},
          time);
      return;
    }
    if (link.to_place <= link.from_place) return;
    const double pace = time / (link.to_place - link.from_place);
    // Of kernels that run side by side, the one that began first counts.
    const std::vector<double>& reached = reached_on(link.rank);
    double place = link.from_place;
    double between = 0;
    for (auto piece = rank.pieces->begin() + (std::ranges::upper_bound(reached, place) - reached.begin());
         piece != rank.pieces->end() && piece->start < link.to_place; ++piece) {
      const double end = std::min(piece->end, link.to_place);
      if (end <= place) continue;
      between += std::max(0.0, piece->start - place);
      add(entry_of(rank.number, *piece), pace * (end - std::max(place, piece->start)));
      place = end;
    }
    add({rank.number, PathCategory::idle, "between kernels"}, pace * (between + link.to_place - place));
  }

  void add(const PathEntry& entry, double time) {
    if (time <= 0) return;
    totals_.try_emplace({entry.rank, entry.category, entry.name, entry.phase, entry.purpose}, entry, 0)
        .first->second.second += time;
  }

  std::vector<PathEntry> scaled_to(Nanoseconds step) const {
    double total = 0;
    for (const auto& [key, each] : totals_) total += each.second;
    std::vector<PathEntry> entries;
    // Rounding the running sum makes the entries add up exactly.
    double sum = 0;
    Nanoseconds given = 0;
    for (const auto& [key, each] : totals_) {
      sum += each.second;
      const Nanoseconds so_far = scaled_by(step, sum / total);
      if (so_far > given) entries.emplace_back(each.first).time = so_far - std::exchange(given, so_far);
    }
    return entries;
  }

 private:
  PathEntry entry_of(RankNumber rank, const Piece& piece) const {
    PathEntry entry{.rank = rank, .category = PathCategory::idle, .phase = piece.phase};
    if (piece.kind == WorkKind::compute) entry.category = PathCategory::compute;
    if (piece.kind == WorkKind::copy) entry.category = PathCategory::copy;
    entry.is_kernel = piece.kernel != kNoString;
    if (entry.is_kernel) {
      entry.name = run_.text(piece.kernel);
    } else if (piece.kind == WorkKind::copy) {
      entry.name = "copy";
    } else if (on_gpu_ && piece.phase != Phase::data) {
      entry.name = piece.kind == WorkKind::synchronisation ? "synchronisation" : "host";
    } else {
      entry.name = piece.module != kNoString ? run_.text(piece.module) : std::string(name_of(piece.phase));
    }
    return entry;
  }

  /// For each piece, the latest end up to it.
  const std::vector<double>& reached_on(std::uint32_t rank) {
    const auto [found, is_new] = reached_.try_emplace(rank);
    std::vector<double>& reached = found->second;
    if (!is_new) return reached;
    for (const Piece& piece : *graph_.ranks[rank].pieces)
      reached.push_back(std::max(piece.end, reached.empty() ? 0 : reached.back()));
    return reached;
  }

  const Run& run_;
  const StepGraph& graph_;
  bool on_gpu_;
  using Key = std::tuple<RankNumber, PathCategory, std::string, std::optional<Phase>, std::optional<Purpose>>;
  std::map<Key, std::pair<PathEntry, double>> totals_;
  std::map<std::uint32_t, std::vector<double>> reached_;
};

/// Keeps the longest, and joins the others by rank and category.
std::vector<PathEntry> shortened(std::vector<PathEntry> entries) {
  std::ranges::stable_sort(entries, std::greater(), &PathEntry::time);
  std::map<std::pair<RankNumber, PathCategory>, Nanoseconds> rest;
  for (; entries.size() > kMostEntries; entries.pop_back())
    rest[{entries.back().rank, entries.back().category}] += entries.back().time;
  for (const auto& [key, time] : rest) entries.push_back({key.first, key.second, "(others)", time});
  std::ranges::stable_sort(entries, std::greater(), &PathEntry::time);
  return entries;
}

/// A path whose first rank began before the step's own rank did is longer than the step.
Path within_step(Path path) {
  const double from = path.links.front().start - std::min(0.0, path.late_start);
  std::erase_if(path.links, [from](const PathLink& link) { return link.end <= from; });
  if (path.links.empty()) return path;
  PathLink& first = path.links.front();
  first.from_place =
      std::lerp(first.from_place, first.to_place, share(from - first.start, first.end - first.start));
  first.start = from;
  return path;
}

}  // namespace

CriticalPath critical_path(const Run& run, const Workload& workload, Nanoseconds step) {
  const StepGraph& graph = *std::ranges::min_element(
      workload.steps, {}, [step](const StepGraph& each) { return std::abs(each.measured - step); });
  const Path path = within_step(longest_path(graph, workload.slowdown(workload.recorded_link())));
  if (path.links.empty()) return {};
  PathTotals totals(run, graph, workload.on_gpu);
  for (const PathLink& link : path.links) totals.add(link);
  totals.add({graph.ranks[path.links.front().rank].number, PathCategory::idle, "late start"},
             path.late_start);
  return {graph.number, shortened(totals.scaled_to(step))};
}

std::vector<PathStretch> critical_stretches(const Run& run, const Layout& layout, const Workload& workload,
                                            std::int64_t step) {
  const double slowdown = workload.slowdown(workload.recorded_link());
  const StepGraph graph = build_graph(run, layout, step, slowdown);
  std::vector<PathStretch> stretches;
  if (graph.replayed_ends.empty()) return stretches;
  for (const PathLink& link : longest_path(graph, slowdown).links) {
    stretches.push_back({graph.ranks[link.rank].number,
                         {graph.origin + std::llround(link.start), graph.origin + std::llround(link.end)}});
  }
  return stretches;
}

}  // namespace ampscope
