// A prediction with the configurations around it, and the best of them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"
#include "analyzers/replay/predictor.hpp"

namespace ampscope {

inline bool is_worth_telling(Nanoseconds cost, Nanoseconds step) {
  return cost > 0 && cost >= scaled_by(step, thresholds::kWorthTelling);
}

struct Recommendation {
  Prediction prediction;
  Nanoseconds gain = 0;  ///< A step.
};

struct Forecast {
  Predictor predictor;
  bool searched = false;
  /// What was asked for; after a search, the best found.
  Prediction answer;

  /// Each is there only if it gains enough to be believed, and the predictor can advise.
  std::optional<Recommendation> best;
  std::optional<Recommendation> best_bucket_size;  ///< Leaves the arithmetic as it is.

  /// With all else as it was asked for.
  std::vector<Prediction> by_bucket_size;
  std::vector<Prediction> by_bucket_size_in_16_bits;
  std::vector<Prediction> by_ranks;
  std::vector<Prediction> by_chunks;
  /// After a search: the changes of other kinds than buckets that would save enough to be believed.
  std::vector<Prediction> alternatives;

  /// What this change alone would save a step. Nothing if it cannot be answered, or not be trusted.
  std::optional<Nanoseconds> gain_of(const Change& change) const;
};

/// An empty change searches. The change falls into none of the predictor's gaps.
Forecast make_forecast(Predictor predictor, const Change& asked = {});

}  // namespace ampscope
