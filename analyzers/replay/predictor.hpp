// What a recorded run's step would take in another configuration.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "analyzers/replay/network.hpp"
#include "analyzers/replay/simulation.hpp"

namespace ampscope {

/// Past this error in the replay, the model does not describe the run.
inline constexpr double kPoorReplay = 0.1;

/// Fewer steady steps do not show how much steps vary.
inline constexpr std::size_t kFewestStepsForAdvice = 3;

/// How many bytes more a rank needs, or fewer if negative. Each is there if the change has it, and it is
/// known.
struct MemoryChange {
  std::optional<std::int64_t> gathered_weights;
  std::optional<std::int64_t> shards;  ///< Of the weights and gradients. The optimizer's state is not known.
  std::optional<std::int64_t> whole_gradients;
  std::optional<double> activations_factor;  ///< On a pipeline's first stage.

  std::optional<std::int64_t> bytes() const {
    if (!gathered_weights && !shards && !whole_gradients) return std::nullopt;
    return gathered_weights.value_or(0) + shards.value_or(0) + whole_gradients.value_or(0);
  }
};

MemoryChange memory_change_of(const Workload& workload, const Change& change);

/// The ways in which a prediction goes beyond the data.
struct Extrapolation {
  template <typename Value>
  struct Beyond {
    Value asked;
    Value measured;
  };
  std::optional<Beyond<int>> ranks;
  std::optional<Beyond<double>> rate;
  std::optional<std::int64_t> far_smaller_message;
  std::optional<std::int64_t> far_larger_message;

  bool any() const { return ranks || rate || far_smaller_message || far_larger_message; }
};

struct Prediction {
  Change change;
  Nanoseconds step = 0;
  Interval range;
  Nanoseconds exposed_comm = 0;
  std::vector<std::int64_t> bucket_bytes;  ///< Empty if sizes are unknown.
  std::size_t buckets = 0;
  Extrapolation extrapolation;
  MemoryChange memory;
};

/// What `predict` can be asked.
enum class Question {
  bucket_size,
  comm_dtype,
  link,
  ranks,
  baseline,
  accumulate,
  no_straggler,
  no_reshard,
  chunks
};

/// A question that a run cannot answer.
struct Gap {
  enum class Reason {
    no_sizes,
    no_gradient_times,
    buckets_unexplained,
    no_dtype,
    no_micro_batches,
    runs_on_one_rank,
    one_rank_traced,
    baseline_lacks_allreduce,
    shows_no_link,
    no_buckets,
    no_gradients,
    no_collectives,
    uneven_replicas,
    is_pipeline,
    no_second_gathers,
    no_pipeline,
    unusual_schedule,
    too_many_chunks,
  };
  Question question = Question::bucket_size;
  Reason reason = Reason::no_sizes;
};

class Predictor {
 public:
  /// `baseline` is what --baseline measured, or empty.
  Predictor(Workload workload, Nanoseconds measured, std::vector<BandwidthRow> baseline = {});

  const Workload& workload() const { return workload_; }
  Nanoseconds measured() const { return measured_; }
  const std::vector<BandwidthRow>& baseline() const { return baseline_; }
  bool has_baseline() const { return !baseline_.empty(); }
  /// The recorded configuration, simulated.
  Nanoseconds replayed() const { return std::llround(replay_.time); }
  double replay_error() const;
  bool replays_well() const { return std::abs(replay_error()) <= kPoorReplay; }

  /// One rank alone cannot tell a slow link from waiting for the others, which no setting shortens.
  bool knows_the_link() const { return workload_.ranks_traced > 1 || workload_.ranks == 1; }
  bool has_enough_steps() const { return workload_.steady_steps >= kFewestStepsForAdvice; }
  bool can_advise() const { return replays_well() && knows_the_link() && has_enough_steps(); }

  /// Those that a job of its kind might be asked.
  std::vector<Gap> gaps() const;
  /// The first of them that this change falls into.
  std::optional<Gap> gap_for(const Change& change) const;

  /// These take a change that falls into no gap.
  Prediction predict(const Change& change) const;

  /// What the change would save a step.
  Nanoseconds gain_of(const Change& change) const;
  /// The same if each collective's transfer took the share of its time that `factor_of` gives.
  Nanoseconds gain_if(const std::function<double(const Operation&)>& factor_of) const;
  Nanoseconds gain_if(const std::function<double(const Operation&, const StepGraph&)>& factor_of) const;
  /// The same if a busy link slowed no compute.
  Nanoseconds gain_without_slowdown() const;

  /// Nothing on one rank.
  std::optional<LinkModel> link_for(const Change& change) const {
    return Network(workload_, baseline_, change).main_link();
  }

 private:
  /// The graphs with the change made to their work and their operations, which are not yet timed.
  std::vector<StepGraph> edited(std::vector<StepGraph> graphs, const Change& change) const;
  /// From the shortest to the longest.
  std::vector<SimulatedStep> play(const std::vector<StepGraph>& graphs, const Change& change,
                                  Outlook outlook) const;
  std::optional<SimulatedStep> rebuild() const;
  double gain_in_steps_with_modules(const Change& change) const;
  Prediction predict(const Change& change, bool with_range) const;

  std::vector<Gap> all_gaps() const;
  std::vector<Payload> buckets_for(const Change& change) const;
  double more_host_work(const Change& change) const;
  double doubt_in(const Change& change, const SimulatedStep& step) const;
  Extrapolation extrapolation_of(const Change& change) const;

  Workload workload_;
  Nanoseconds measured_;
  std::vector<BandwidthRow> baseline_;
  SimulatedStep replay_;
  /// The recorded job with its buckets or its chunks laid out as a change lays them out.
  std::optional<SimulatedStep> rebuilt_;
  double noise_ = 0;  ///< Of the measured step, as a share of it.
};

}  // namespace ampscope
