#pragma once

#include <vector>

#include "analyzers/run.hpp"
#include "tracer/records/merged_records.hpp"

namespace ampscope {

std::vector<MergedStep> merged_steps(const Rank& rank);
std::vector<MergedCollective> merged_collectives(const Run& run, const Rank& rank);

}  // namespace ampscope
