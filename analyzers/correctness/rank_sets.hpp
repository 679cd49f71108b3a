// The ranks that the job's groups tie together.
#pragma once

#include <initializer_list>
#include <vector>

#include "analyzers/measure/layout.hpp"

namespace ampscope {

/// For each traced rank, the place of the first rank that a chain of groups with these roles joins it to.
std::vector<std::size_t> sets_joined_by(const Run& run, const Layout& layout,
                                        std::initializer_list<GroupRole> roles);

/// Whether ranks work on one batch together, each with its own part of the model or the sequence.
bool is_model_parallel(const Layout& layout);
bool is_data_parallel(const Layout& layout);

}  // namespace ampscope
