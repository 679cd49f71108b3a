// Benchmarks of collectives against each other: size by size, and weighed by a job's own messages.
#pragma once

#include <map>

#include "analyzers/compare/ratio.hpp"
#include "analyzers/diagnosis/figures.hpp"

namespace ampscope {

struct MessageKind {
  CollectiveOp op = CollectiveOp::unknown;
  std::optional<int> ranks;
  std::int64_t bytes = 0;

  auto operator<=>(const MessageKind&) const = default;
};

/// The transfer time of each kind of message.
using Benchmark = std::map<MessageKind, Estimate>;

/// Empty unless the run is nccl-tests' output, the trainer's sweep or the link test.
Benchmark benchmark_of(const Figures& figures);
/// Of the repeats of one configuration, the geometric mean.
Benchmark mean_benchmark(const std::vector<const Benchmark*>& repeats);

struct SizeResult {
  MessageKind kind;
  std::vector<std::optional<Nanoseconds>> transfers;  ///< For each run.
  std::optional<std::size_t> best;                    ///< Nothing unless two runs have this size.
  std::optional<double> lead;  ///< The share of the runner-up's time that the best saves.
};

/// The winner changes between two sizes. A lead within the margin is a tie, and changes nothing.
struct Crossover {
  MessageKind last_won;
  std::int64_t first_lost = 0;
  std::size_t from = 0;
  std::size_t to = 0;
};

/// By operation, ranks and size.
std::vector<SizeResult> compare_by_size(const std::vector<Benchmark>& runs);
std::vector<Crossover> crossovers_in(const std::vector<SizeResult>& sizes);

/// The geometric mean of the time of these messages, which the benchmark has.
Estimate mean_message(const Benchmark& benchmark, const std::vector<MessageKind>& kinds);

/// What a job sends, and what benchmarks say that it takes.
class JobMessages {
 public:
  /// Keeps the messages of the operations that all the benchmarks have.
  JobMessages(const Figures& job, const std::vector<Benchmark>& runs);

  bool empty() const { return counts_.empty(); }
  /// In a step of the mean rank, or in the whole of a trace without steps.
  Estimate time_on(const Benchmark& benchmark) const;
  /// Shares of the job's recorded transfer time. The second is of the first: its size or its ranks were not
  /// measured.
  double covered_share() const { return share(covered_, recorded_); }
  double extrapolated_share() const { return share(extrapolated_, covered_); }
  /// What the covered messages took in the job itself. Nothing if its trace does not time them.
  std::optional<Nanoseconds> recorded_time() const;
  /// The smallest and the largest.
  Interval sizes() const;

  /// What a step would save if each message took the share of its time that `to` takes of `from`'s. Nothing
  /// if the job cannot be replayed.
  std::optional<Nanoseconds> step_gain(const Benchmark& from, const Benchmark& to) const;

 private:
  const Figures& job_;
  std::map<MessageKind, double> counts_;
  double recorded_ = 0;
  double covered_ = 0;
  double extrapolated_ = 0;
};

}  // namespace ampscope
