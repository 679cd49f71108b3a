#include <algorithm>
#include <cmath>
#include <map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/replay/edits.hpp"

namespace ampscope {
namespace {

/// By set of peers, the index of the rank with the lower median of work, so that one of two ranks can be
/// late.
std::map<std::size_t, std::size_t> usual_ranks(const StepGraph& graph) {
  std::map<std::size_t, std::vector<std::size_t>> sets;
  for (std::size_t index = 0; index < graph.ranks.size(); ++index)
    sets[graph.ranks[index].peers].push_back(index);
  std::map<std::size_t, std::size_t> usual;
  for (auto& [peers, ranks] : sets) {
    const auto middle = ranks.begin() + (std::ssize(ranks) - 1) / 2;
    std::ranges::nth_element(ranks, middle, {},
                             [&graph](std::size_t index) { return graph.ranks[index].work; });
    usual[peers] = *middle;
  }
  return usual;
}

/// How far behind the usual rank a healthy one may be in one step: three deviations of the usual rank's
/// steps.
double lateness_by_chance(std::vector<double> works) {
  const double typical = *median(works);
  for (double& work : works) work = std::abs(work - typical);
  constexpr double kDeviationsInMad = 1.4826;
  return std::max(0.02 * typical, 3 * kDeviationsInMad * *median(works));
}

/// Wherever in the step the rank was late, it now launches and waits where the usual one does.
void imitate(RankGraph& late, std::span<Member* const> own, const RankGraph& usual,
             std::span<Member* const> theirs) {
  for (std::size_t index = 0; index < own.size(); ++index) {
    own[index]->launch = theirs[index]->launch;
    own[index]->needed = theirs[index]->needed;
    own[index]->delay = std::min(own[index]->delay, theirs[index]->delay);
  }
  late.work = usual.work;
  late.gradient_window = usual.gradient_window;
  late.pieces = usual.pieces;
}

/// A stage has no peer in a plain pipeline. Between its passes, though, it does what the other stages do.
void even_out_stages(std::vector<StepGraph>& steps, std::span<const RankNumber> only) {
  for (const Phase phase : {Phase::data, Phase::optimizer, Phase::outside}) {
    std::map<RankNumber, std::vector<double>> times;
    std::vector<double> works;
    for (const StepGraph& graph : steps) {
      for (const RankGraph& rank : graph.ranks) {
        double& time = times[rank.number].emplace_back();
        const std::vector<PhaseSpan> spans = rank.phases();
        for (const PhaseSpan& span : spans) time += span.phase == phase ? span.end - span.start : 0;
        // A pass that is not marked lies outside the phases too.
        for (const Phase pass : {Phase::forward, Phase::backward}) {
          if (phase == Phase::outside && std::ranges::count(spans, pass, &PhaseSpan::phase) == 0) return;
        }
        works.push_back(rank.work);
      }
    }
    std::vector<double> habits;
    habits.reserve(times.size());
    for (const auto& [rank, each] : times) habits.push_back(*median(each));
    const double usual = *lower_median(habits);
    for (const auto& [rank, each] : times) {
      const double habit = *median(each);
      if (habit - usual < 0.05 * *median(works) || (!only.empty() && std::ranges::count(only, rank) == 0))
        continue;
      for (StepGraph& graph : steps)
        speed_up(graph, {.factor = habit / std::max(1.0, usual), .phases = {phase}, .ranks = {rank}});
    }
  }
}

}  // namespace

void remove_stragglers(std::vector<StepGraph>& steps, std::span<const RankNumber> only) {
  if (steps.empty()) return;
  std::map<RankNumber, std::vector<double>> delays;
  std::map<std::size_t, std::vector<double>> usual_works;
  for (const StepGraph& graph : steps) {
    const auto usual = usual_ranks(graph);
    for (const auto& [peers, index] : usual) usual_works[peers].push_back(graph.ranks[index].work);
    for (const RankGraph& rank : graph.ranks)
      delays[rank.number].push_back(std::max(0.0, rank.work - graph.ranks[usual.at(rank.peers)].work));
  }
  std::map<std::size_t, double> allowed;
  for (const auto& [peers, works] : usual_works) allowed[peers] = lateness_by_chance(works);
  std::map<RankNumber, double> habits;
  for (const auto& [rank, each] : delays) habits[rank] = *median(each);

  for (StepGraph& graph : steps) {
    const auto usual_of = usual_ranks(graph);
    const auto members = members_by_rank(graph);
    std::vector<Warp> warps(graph.ranks.size());
    // The usual rank of this step may be late by habit, and is changed by its warp alone.
    for (std::size_t index = 0; index < graph.ranks.size(); ++index) {
      RankGraph& rank = graph.ranks[index];
      if (!only.empty() && std::ranges::count(only, rank.number) == 0) continue;
      const std::size_t model = usual_of.at(rank.peers);
      const double usual = graph.ranks[model].work;
      const double rest = rank.work - habits[rank.number];
      const bool stalls = rest > usual + allowed[rank.peers];
      if ((stalls || habits[rank.number] > 0.02 * usual) && members[index].size() == members[model].size())
        imitate(rank, members[index], graph.ranks[model], members[model]);
      warps[index].lengthen(0, rank.work, (stalls ? usual : rest) - rank.work);
    }
    apply_warps(warps, graph);
    // The recorded starts hold the lateness of the step before.
    graph.replayed_ends.clear();
  }
  if (usual_works.size() > 1) even_out_stages(steps, only);
}

}  // namespace ampscope
