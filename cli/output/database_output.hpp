#pragma once

#include <string>
#include <vector>

#include "analyzers/cross_rank/collector.hpp"
#include "cli/output/output_file.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::cli {

/// Writes the sources' records, with their merged steps and collectives, and renames the file into
/// place once it is whole. Throws InputError.
void write_database(const std::vector<Source>& sources, const std::string& path,
                    const CollectOptions& options = {});

}  // namespace ampscope::cli
