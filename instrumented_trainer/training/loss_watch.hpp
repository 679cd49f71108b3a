// Tells whether a loss is a spike as soon as it is known. It is the rule of analyzers/numerics/spikes.cpp,
// less what needs later steps. tests/spike_vectors.tsv holds both to the same answers.
#pragma once

#include <cstddef>
#include <vector>

namespace ampscope::trainer {

class LossWatch {
 public:
  /// Call it with each finite loss, in order.
  bool stands_out(double loss);

 private:
  bool is_far_above_level(double loss) const;
  void drop_early_outliers();

  std::vector<double> calm_;   ///< The last losses that were no spike.
  std::vector<double> first_;  ///< The run's first three.
  std::size_t in_a_row_ = 0;
};

}  // namespace ampscope::trainer
