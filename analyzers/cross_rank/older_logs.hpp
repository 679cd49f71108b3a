#pragma once

#include "analyzers/process/reduction.hpp"

namespace ampscope {

/// Databases up to format 3 hold a log's failure, its pauses and its last evaluation as settings. This makes
/// them the records that a log gives today, and takes the settings out.
void upgrade_older_log(ReducedProcess& process);

}  // namespace ampscope
