#include "analyzers/prediction/simulation.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/statistics.hpp"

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

double usual_total(const std::vector<RankWork>& ranks) {
  std::vector<double> totals(ranks.size());
  std::ranges::transform(ranks, totals.begin(), &RankWork::total);
  // The lower median, so that one of two ranks can be late.
  const auto middle = totals.begin() + (std::ssize(totals) - 1) / 2;
  std::ranges::nth_element(totals, middle);
  return *middle;
}

/// How far behind the usual rank a healthy one may be: three deviations of the usual rank's steps.
double lateness_by_chance(const Workload& workload) {
  std::vector<double> totals(workload.steps.size());
  std::ranges::transform(workload.steps, totals.begin(), usual_total);
  const double typical = *median(totals);
  for (double& total : totals) total = std::abs(total - typical);
  constexpr double kDeviationsInMad = 1.4826;
  return std::max(0.02 * typical, 3 * kDeviationsInMad * *median(totals));
}

SimulatedStep simulate_step(const std::vector<RankWork>& ranks, const Setup& setup, double longest) {
  // A collective begins when the last rank has come, and that may be another rank for each bucket.
  double first_ready = 0;
  double last_ready = 0;
  double end = 0;
  for (const RankWork& rank : ranks) {
    if (rank.total > longest) continue;
    const double total = rank.total + setup.more_micro_batches * rank.micro_batch;
    first_ready = std::max(first_ready, total - rank.trailing - rank.window);
    last_ready = std::max(last_ready, total - rank.trailing);
    end = std::max(end, total);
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
  return {end + setup.rounds * (round.time - end) + setup.other_exposed,
          setup.rounds * round.exposed + setup.other_exposed, setup.rounds * round.overlapped};
}

}  // namespace

std::vector<SimulatedStep> simulate(const Workload& workload, const Setup& setup) {
  const double allowed = setup.without_stragglers ? lateness_by_chance(workload) : 0;
  std::vector<SimulatedStep> steps;
  steps.reserve(workload.steps.size());
  for (const auto& ranks : workload.steps) {
    steps.push_back(
        simulate_step(ranks, setup, setup.without_stragglers ? usual_total(ranks) + allowed : HUGE_VAL));
  }
  std::ranges::sort(steps, {}, &SimulatedStep::time);
  return steps;
}

}  // namespace ampscope
