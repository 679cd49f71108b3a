// Sudden rises of the loss and of the gradient norm. docs/reference/numerics.md has the rule.
#pragma once

#include <string>

#include "analyzers/model/cause.hpp"
#include "analyzers/numerics/learning.hpp"

namespace ampscope {

enum class Signal { loss, gradient_norm };
template <>
inline constexpr auto kNames<Signal> = names("loss", "gradient_norm");

struct Spike {
  Signal signal = Signal::loss;
  int scaler = 0;
  std::string name;  ///< Of its loss, in a job that has several.
  std::int64_t step = 0;
  std::vector<RankNumber> first_ranks;  ///< That had it in that step. Empty if the input cannot tell.
  int ranks_reached = 0;
  int ranks_seen = 0;
  double usual = 0;
  double first = 0;
  double peak = 0;  ///< Not finite if any value was not.
  double last = 0;  ///< At its end.
  bool applied = false;
  std::int64_t readings = 0;  ///< For how long it lasted.
  /// Nothing if the run ended too soon after it to tell.
  std::optional<bool> recovered;
  std::optional<std::int64_t> recovered_at;
  Cause cause = Cause::unknown;  ///< Or a bad batch, or a divergence.
  std::string saved_batch;
};

/// A curve needs this many values before one can stand out.
inline constexpr std::size_t kFewestReadingsBeforeASpike = 8;

/// By step.
std::vector<Spike> find_spikes(const Run& run, const Learning& learning);

/// The file that one of these ranks, or any if there are none, wrote for the step. Empty if none did.
std::string saved_batch_of(const Run& run, std::int64_t step, const std::vector<RankNumber>& ranks);

}  // namespace ampscope
