// What each step of the job should have taken, and which rank held it up.
#pragma once

#include <functional>

#include "analyzers/measure/batch_cost.hpp"
#include "analyzers/measure/job_steps.hpp"
#include "analyzers/measure/own_time.hpp"

namespace ampscope {

/// Steps with one pace. These are indices into JobSteps::steps.
struct Stretch {
  std::size_t begin = 0;
  std::size_t end = 0;
  Nanoseconds pace = 0;  ///< Of a step with a mean batch, that nothing held up.
  Nanoseconds noise = 0;
  std::size_t judged_by =
      0;  ///< The stretch whose steps show what is usual here: itself, unless it is a slow start.
  std::optional<std::size_t> slower_than;  ///< An earlier stretch.
};

struct StepLoad {
  Nanoseconds extra_work = 0;  ///< For the mean rank's batch, beyond a mean batch.
  Nanoseconds uneven = 0;      ///< For the largest batch, beyond that.
  RankNumber fullest_rank;
  /// The most and the least by which a rank's own time exceeds its usual one.
  Nanoseconds delay = 0;
  std::optional<Nanoseconds> least_delay;
  /// The longest of the ranks' usual own times. The step would take that long with no delay.
  Nanoseconds longest_usual = 0;
  RankNumber delayed_rank;
  Growth growth;
  bool retried_allocation = false;
  bool is_from_phases = false;  ///< The step has no split, so only its phases have shown the delay.
};

class Pace {
 public:
  Pace(const Run& run, const JobSteps& job);

  const std::vector<Stretch>& stretches() const { return stretches_; }
  const StepLoad& load(std::size_t step) const { return loads_[step]; }
  /// The least excess that makes a step slow.
  Nanoseconds noticeable(Nanoseconds pace) const;

  using DelayVisitor = std::function<void(const Rank&, std::size_t own_step, std::size_t job_step,
                                          Nanoseconds delay, const OwnTime& usual)>;
  /// Visits every rank's steps after warm-up, with its own time beyond what its batch explains.
  void for_each_delay(const DelayVisitor& visit) const;
  /// A rank's own time in the steady steps of a stretch, as with mean batches.
  std::vector<OwnTime> own_times(const Rank& rank, const Stretch& stretch) const;

 private:
  void weigh_batches();
  void find_stretches();
  void find_delays();
  void find_delays_by_phases();
  void settle(Stretch& stretch) const;
  /// A step's time without its pauses and replays, as with mean batches.
  Nanoseconds net_time(std::size_t step) const;
  std::vector<std::size_t> telling_steps(std::size_t begin, std::size_t end) const;

  const Run& run_;
  const JobSteps& job_;
  BatchCost batch_cost_;
  std::vector<StepLoad> loads_;
  std::vector<Stretch> stretches_;
};

}  // namespace ampscope
