// What one rank does in each --mode. Each returns the exit code.
#pragma once

#include "instrumented_trainer/setup/options.hpp"
#include "instrumented_trainer/setup/placement.hpp"

namespace ampscope::trainer {

int train(const Options& options, const Placement& placement);
int sweep_allreduce(const Options& options, const Placement& placement);
int test_for_races(const Options& options, const Placement& placement);

}  // namespace ampscope::trainer
