// What configurations are weighed on: their median step, or their cost in a unit that all of them count.
#pragma once

#include <functional>
#include <memory>

#include "analyzers/compare/profile.hpp"

namespace ampscope {

/// A configuration, and its repeats.
struct Contender {
  std::string name;
  std::vector<RunProfile> runs;
};

bool applies_nothing(const Contender& contender);
/// Whether a repeat has a critical finding, such as wrong data or a NaN loss. Its speed is then no merit.
bool has_failed(const Contender& contender);
/// The messages that every repeat of both benchmarks measured.
std::vector<MessageKind> shared_kinds(const Contender& one, const Contender& other);
/// The mean of each one's repeats. Empty unless all are benchmarks.
std::vector<Benchmark> benchmarks_of(const std::vector<Contender>& contenders);

enum class Basis { cost, step };
template <>
inline constexpr auto kNames<Basis> = names("cost", "step");

struct Judging {
  Basis by = Basis::cost;
  /// Runs are paired by their round, and the intervals hold however often they are looked at.
  bool sequential = false;
  const Figures* job = nullptr;  ///< Whose messages weigh benchmarks.
};

class Scale {
 public:
  static Scale of_median_step();
  /// It refers to the job, if there is one.
  static Scale of_cost(const std::vector<Contender>& contenders, const Figures* job);

  CostUnit unit() const { return unit_; }
  const JobMessages* messages() const { return messages_.get(); }
  /// How many sizes a benchmark's cost is the mean of, where no job weighs them.
  std::size_t sizes() const { return sizes_; }

  std::optional<Estimate> estimate_of(const Contender& contender) const;
  /// `rivals` is how many are held against the baseline. In a sequence, they share the risk of 5%.
  std::optional<Ratio> ratio(const Contender& contender, const Contender& baseline, const Judging& judging,
                             std::size_t rivals) const;

 private:
  static Scale of_mean_message(std::vector<MessageKind> kinds);
  std::optional<Ratio> weighed_ratio(const Contender& contender, const Contender& baseline,
                                     const Judging& judging, std::size_t rivals) const;

  std::function<std::optional<Estimate>(const RunProfile&)> weigh_;
  CostUnit unit_ = CostUnit::step;
  std::size_t sizes_ = 0;
  std::shared_ptr<const JobMessages> messages_;
};

}  // namespace ampscope
