// What a recorded run's step would take in another configuration.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "analyzers/replay/simulation.hpp"

namespace ampscope {

/// The share of its nominal rate that a link is taken to give, and the least and most that is usual.
inline constexpr double kLinkEfficiency = 0.94;
inline constexpr double kLeastLinkEfficiency = 0.8;
inline constexpr double kMostLinkEfficiency = 0.98;

/// Past this error in the replay, the model does not describe the run.
inline constexpr double kPoorReplay = 0.1;

/// Fewer steady steps do not show how much steps vary.
inline constexpr std::size_t kFewestStepsForAdvice = 3;

/// What is left empty stays as it was recorded.
struct Change {
  std::optional<std::int64_t> bucket_size;
  std::string comm_dtype;
  std::optional<double> link_rate;  ///< Nominal, in bytes a second.
  std::optional<double> link_efficiency;
  std::optional<int> ranks;
  std::optional<int> accumulate;
  bool without_straggler = false;

  bool operator==(const Change&) const = default;
};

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
};

/// What `predict` can be asked.
enum class Question { bucket_size, comm_dtype, link, ranks, baseline, accumulate, no_straggler };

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
  bool has_enough_steps() const { return workload_.steps.size() >= kFewestStepsForAdvice; }
  bool can_advise() const { return replays_well() && knows_the_link() && has_enough_steps(); }

  std::vector<Gap> gaps() const;
  /// The first of them that this change falls into.
  std::optional<Gap> gap_for(const Change& change) const;

  /// These take a change that falls into no gap.
  Prediction predict(const Change& change) const;

  /// Nothing on one rank.
  std::optional<LinkModel> link_for(const Change& change) const;

 private:
  /// Which end of a range a simulation is for.
  enum class Outlook { best, likely, worst };

  std::optional<LinkModel> recorded_link() const;
  std::optional<LinkModel> link_for(const Change& change, Outlook outlook) const;
  std::vector<Payload> buckets_for(const Change& change) const;
  double more_host_work(const Change& change, std::size_t buckets) const;
  Setup setup_for(const Change& change, const std::optional<LinkModel>& link) const;
  double doubt_in(const Change& change, const SimulatedStep& step,
                  const std::optional<LinkModel>& link) const;
  int ranks_covered(const Change& change) const;
  Extrapolation extrapolation_of(const Change& change) const;

  Workload workload_;
  Nanoseconds measured_;
  std::vector<BandwidthRow> baseline_;
  SimulatedStep replay_;
  double noise_ = 0;  ///< Of the measured step, as a share of it.
};

}  // namespace ampscope
