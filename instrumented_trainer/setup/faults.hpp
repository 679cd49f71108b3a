// Faults planted with --inject, so that a diagnosis can be checked against a known cause.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace ampscope::trainer {

enum class Phase { data, forward, backward, optimizer, outside };

struct Fault {
  enum class Kind { late, slow_input, hang, nonfinite, diverge };

  std::string text;
  Kind kind = Kind::late;
  Phase phase = Phase::forward;
  std::optional<int> rank;            ///< Empty: every rank.
  std::optional<std::int64_t> step;   ///< The only step, or with `every` the first. Empty: every step.
  std::optional<std::int64_t> every;  ///< The period, in steps.
  std::optional<int> attempts;        ///< How many attempts of a step it strikes. Empty: all.
  std::string layer;                  ///< Empty: the end of the model.
  double milliseconds = 0;
  double value = std::numeric_limits<double>::quiet_NaN();
};

/// Reads KIND[:KEY=VALUE]... Throws UsageError.
Fault parse_fault(const std::string& text);

struct Attempt {
  std::int64_t step = 0;
  int number = 0;  ///< The first replay is 1.
};

/// The faults of one rank.
class Injector {
 public:
  Injector(std::vector<Fault> faults, int rank);

  /// Sleeps for the delays due in this phase, and for ever if a hang is.
  void stall(Phase phase, Attempt attempt) const;
  /// The non-finite value due in this pass, in that layer or else at the end of the model.
  std::optional<double> poison(Phase phase, Attempt attempt, const std::string& layer = {}) const;
  /// Whether this rank is to change a weight on its own.
  bool diverges(std::int64_t step) const;

 private:
  std::vector<Fault> faults_;
};

}  // namespace ampscope::trainer
