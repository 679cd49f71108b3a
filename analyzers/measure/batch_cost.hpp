#pragma once

#include <map>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// How compute follows the size of a rank's batch, by least squares. A longer batch is more work, and no
/// stall.
class BatchCost {
 public:
  explicit BatchCost(const Run& run);

  /// What this batch takes beyond the rank's mean one. 0 unless the sizes clearly matter.
  Nanoseconds extra(const Rank& rank, std::size_t step) const;

 private:
  std::optional<double> size_of(const Rank& rank, std::size_t step) const;

  bool has_elements_ = false;  ///< Without them, a trace's FLOPs tell a batch's size.
  std::map<RankNumber, double> mean_sizes_;
  double slope_ = 0;
};

}  // namespace ampscope
