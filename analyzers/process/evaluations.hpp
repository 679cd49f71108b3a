// Which of a loop's calls without gradients are evaluation, and which are part of its training.
#pragma once

#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

/// The calls of one step, in the order of time.
using StepCalls = std::vector<ModelCall>;

/// For each call of each step, whether it is an evaluation. The last of `steps` holds the calls that came
/// after the last step had ended.
///
/// Calls that recur in every step, such as a teacher's, are training. So a trained model in eval() mode is
/// evaluated from the first call beyond those that every step has. Any other model is evaluated if the step
/// before did not call it, and it has weights and is in eval() mode, or is the third such call in a row.
std::vector<std::vector<bool>> find_evaluations(const std::vector<StepCalls>& steps);

}  // namespace ampscope
