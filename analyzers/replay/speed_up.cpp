#include <re2/re2.h>

#include <algorithm>
#include <array>

#include "analyzers/replay/edits.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope {
namespace {

std::vector<StringId> names_in_work(const Run& run, StringId WorkPiece::* name, auto is_wanted) {
  std::vector<bool> seen(run.strings->size());
  std::vector<StringId> found;
  for (const Rank& rank : run.ranks) {
    for (const WorkPiece& piece : rank.work.pieces) {
      const StringId id = piece.*name;
      if (id == kNoString || seen[id]) continue;
      seen[id] = true;
      if (is_wanted((*run.strings)[id], separator_of(rank.module_source))) found.push_back(id);
    }
  }
  std::ranges::sort(found);
  return found;
}

std::vector<StringId> modules_within(const Run& run, auto is_wanted) {
  return names_in_work(run, &WorkPiece::module, [&](std::string_view path, std::string_view separator) {
    for (std::size_t end = 0; (end = path.find(separator, end + 1)) != std::string_view::npos;) {
      if (is_wanted(path.substr(0, end))) return true;
    }
    return static_cast<bool>(is_wanted(path));
  });
}

template <typename Value>
bool allows(const std::vector<Value>& list, Value value) {
  return list.empty() || std::ranges::count(list, value) > 0;
}

bool covers(const SpeedUp& change, const Piece& piece) {
  const bool named = (change.kernels.empty() && change.modules.empty()) ||
                     std::ranges::binary_search(change.kernels, piece.kernel) ||
                     std::ranges::binary_search(change.modules, piece.module);
  return named && allows(change.phases, piece.phase) && allows(change.kinds, piece.kind);
}

Interval rounded(const Piece& piece) { return {std::llround(piece.start), std::llround(piece.end)}; }

/// The runs of kernels after which the GPU waits for its host. Ending one sooner only lengthens that wait.
IntervalSet held_up_by_host(const RankGraph& rank, const SpeedUp& change) {
  std::vector<Interval> held;
  if (!rank.host_bound) return {};
  double from = 0;
  const Piece* first_gap = nullptr;
  const auto close = [&](double until, const Piece& gap) {
    // A host that comes back just as a long run ends was waiting for it, in a way that the trace does not
    // mark.
    if (gap.kind == WorkKind::host && !covers(change, gap) && gap.end - gap.start >= (until - from) / 20)
      held.push_back({std::llround(from), std::llround(until)});
  };
  for (const Piece& piece : *rank.pieces) {
    if (piece.kind <= WorkKind::copy) continue;
    if (first_gap == nullptr) first_gap = &piece;
    close(std::max(from, piece.start), piece);
    from = piece.end;
  }
  // The step's last run is followed by the next step's first gap.
  if (first_gap != nullptr) close(std::max(from, rank.work), *first_gap);
  return IntervalSet(std::move(held));
}

Warp warp_of(const RankGraph& rank, const SpeedUp& change) {
  std::vector<Interval> faster;
  std::vector<Interval> unchanged;
  for (const Piece& piece : *rank.pieces)
    (covers(change, piece) ? faster : unchanged).push_back(rounded(piece));
  const IntervalSet fixed = IntervalSet(std::move(unchanged))
                                .joined(change.factor > 1 ? held_up_by_host(rank, change) : IntervalSet());
  const IntervalSet stretches(std::move(faster));
  // Beside a kernel of another stream, only the time that it runs alone can be saved.
  const IntervalSet all_alone = stretches.without(fixed);
  auto next = all_alone.parts().begin();
  Warp warp;
  for (const Interval stretch : stretches.parts()) {
    const auto first = next;
    double free = 0;
    for (; next != all_alone.parts().end() && next->start < stretch.end; ++next)
      free += static_cast<double>(next->length());
    const double more = std::max(
        -free, (change.factor < 1 ? free : static_cast<double>(stretch.length())) * (1 / change.factor - 1));
    for (const Interval part : std::span(first, next))
      warp.lengthen(static_cast<double>(part.start), static_cast<double>(part.end),
                    more * static_cast<double>(part.length()) / free);
  }
  return warp;
}

constexpr std::array kNamedPhases{Phase::data, Phase::forward, Phase::backward, Phase::optimizer};

/// Of "data" or "forward|backward". Empty if the pattern holds anything else.
std::vector<Phase> phases_named_by(std::string_view pattern) {
  std::vector<Phase> phases;
  for (std::size_t start = 0; start <= pattern.size();) {
    const std::size_t end = std::min(pattern.find('|', start), pattern.size());
    const auto phase = from_name<Phase>(pattern.substr(start, end - start));
    if (!phase || std::ranges::count(kNamedPhases, *phase) == 0) return {};
    phases.push_back(*phase);
    start = end + 1;
  }
  return phases;
}

}  // namespace

std::optional<SpeedUp> speed_up_matching(const Run& run, const std::string& pattern, double factor) {
  const RE2 regex(pattern, RE2::Quiet);
  if (!regex.ok())
    throw InputError("--speed-up " + pattern, "is not a regular expression: " + regex.error() + ".");
  const bool has_phases = std::ranges::any_of(run.ranks, &Rank::has_phases);
  // Kernels' names hold these words too, as in "softmax_warp_backward".
  if (std::vector<Phase> phases = phases_named_by(pattern); has_phases && !phases.empty())
    return SpeedUp{.pattern = pattern, .factor = factor, .phases = std::move(phases)};
  // A range such as "data_to_gpu" is not the wait for data.
  if (pattern == name_of(Phase::data)) return std::nullopt;
  const auto is_found = [&regex](std::string_view name) {
    return RE2::PartialMatch({name.data(), name.size()}, regex);
  };
  SpeedUp change{pattern, factor,
                 names_in_work(run, &WorkPiece::kernel,
                               [&](std::string_view name, auto /*separator*/) { return is_found(name); }),
                 modules_within(run, is_found)};
  if (!change.kernels.empty() || !change.modules.empty()) return change;
  if (!has_phases) return std::nullopt;
  for (const Phase phase : kNamedPhases) {
    if (RE2::FullMatch(std::string(name_of(phase)), regex)) change.phases.push_back(phase);
  }
  return change.phases.empty() ? std::nullopt : std::optional(change);
}

SpeedUp speed_up_of_module(const Run& run, std::string_view path, double factor) {
  return {.pattern = std::string(path),
          .factor = factor,
          .modules = modules_within(run, [path](std::string_view each) { return each == path; })};
}

void speed_up(StepGraph& graph, const SpeedUp& change) {
  std::vector<Warp> warps;
  warps.reserve(graph.ranks.size());
  for (const RankGraph& rank : graph.ranks)
    warps.push_back(allows(change.ranks, rank.number) ? warp_of(rank, change) : Warp());
  apply_warps(warps, graph);
}

void scale_optimizer(StepGraph& graph, double factor) {
  speed_up(graph, {.factor = 1 / factor, .phases = {Phase::optimizer}, .kinds = {WorkKind::compute}});
}

}  // namespace ampscope
