#include "analyzers/replay/simulation.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

/// A rank that computes, beside a link that carries one collective at a time.
class Clock {
 public:
  explicit Clock(double slowdown) : slowdown_(slowdown) {}

  void compute(double work) {
    const double beside = std::min(work * slowdown_, std::max(0.0, link_free_ - step_.time));
    step_.overlapped += beside;
    step_.time += beside + (work - beside / slowdown_);
  }

  void launch(double time) { link_free_ = std::max(link_free_, step_.time) + time; }

  SimulatedStep wait() {
    step_.exposed = std::max(0.0, link_free_ - step_.time);
    step_.time += step_.exposed;
    return step_;
  }

 private:
  double slowdown_;
  double link_free_ = 0;
  SimulatedStep step_;
};

using Steps = std::vector<std::vector<RankWork>>;

/// The lower median, so that one of two ranks can be late.
RankWork usual_rank(std::vector<RankWork> ranks) {
  const auto middle = ranks.begin() + (std::ssize(ranks) - 1) / 2;
  std::ranges::nth_element(ranks, middle, {}, &RankWork::total);
  return *middle;
}

/// How far behind the usual rank a healthy one may be in one step: three deviations of the usual rank's
/// steps.
double lateness_by_chance(const Steps& steps) {
  std::vector<double> totals(steps.size());
  std::ranges::transform(steps, totals.begin(), [](const auto& ranks) { return usual_rank(ranks).total; });
  const double typical = *median(totals);
  for (double& total : totals) total = std::abs(total - typical);
  constexpr double kDeviationsInMad = 1.4826;
  return std::max(0.02 * typical, 3 * kDeviationsInMad * *median(totals));
}

/// Takes out what a rank loses in most steps, and its stalls in single ones. Chance differences stay.
Steps without_stragglers(Steps steps) {
  std::map<RankNumber, std::vector<double>> delays;
  for (const auto& ranks : steps) {
    const double usual = usual_rank(ranks).total;
    for (const RankWork& each : ranks) delays[each.rank].push_back(std::max(0.0, each.total - usual));
  }
  std::map<RankNumber, double> habits;
  for (const auto& [rank, each] : delays) habits[rank] = *median(each);

  const double allowed = lateness_by_chance(steps);
  for (auto& ranks : steps) {
    const RankWork usual = usual_rank(ranks);
    for (RankWork& each : ranks) {
      const double habit = habits[each.rank];
      const double rest = each.total - habit;
      if (habit > 0.02 * usual.total || rest > usual.total + allowed) each = usual;
      if (rest <= usual.total + allowed) each.total = std::max(rest, each.window + each.trailing);
    }
  }
  return steps;
}

SimulatedStep simulate_step(const std::vector<RankWork>& ranks, const Setup& setup) {
  // A collective begins when the last rank has come, and that may be another rank for each bucket.
  double first_ready = 0;
  double last_ready = 0;
  double end = 0;
  double more_in_other_rounds = 0;
  for (const RankWork& rank : ranks) {
    const double total = rank.total + setup.more_micro_batches * rank.micro_batch;
    first_ready = std::max(first_ready, total - rank.trailing - rank.window);
    const double more = std::max(setup.more_work, -rank.window);
    last_ready = std::max(last_ready, total + more - rank.trailing);
    if (total + more <= end) continue;
    end = total + more;
    more_in_other_rounds = (setup.rounds - 1) * more;
  }

  Clock clock(setup.slowdown);
  double done = 0;
  for (const Transfer& transfer : setup.transfers) {
    const double ready = std::max(done, std::lerp(first_ready, last_ready, transfer.ready));
    clock.compute(ready - done);
    clock.launch(transfer.time);
    done = ready;
  }
  clock.compute(end - done);
  const SimulatedStep round = clock.wait();
  return {end + more_in_other_rounds + setup.rounds * (round.time - end) + setup.other_exposed,
          setup.rounds * round.exposed + setup.other_exposed, setup.rounds * round.overlapped};
}

}  // namespace

std::vector<SimulatedStep> simulate(const Workload& workload, const Setup& setup) {
  const Steps evened = setup.without_stragglers ? without_stragglers(workload.steps) : Steps();
  std::vector<SimulatedStep> steps;
  steps.reserve(workload.steps.size());
  for (const auto& ranks : setup.without_stragglers ? evened : workload.steps)
    steps.push_back(simulate_step(ranks, setup));
  std::ranges::sort(steps, {}, &SimulatedStep::time);
  return steps;
}

}  // namespace ampscope
