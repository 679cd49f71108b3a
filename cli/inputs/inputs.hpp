#pragma once

#include <string>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope::cli {

/// The sources in these files, folders, archives and spools, each recognised by content. "-" is standard
/// input. Throws InputError.
std::vector<Source> open_inputs(const std::vector<std::string>& paths);

/// Whether the file is a trace, a log, a database or an archive that ampscope reads.
bool is_input_file(const std::string& path);

/// The files and spools that the sources come from.
std::vector<std::string> paths_of(const std::vector<Source>& sources);

}  // namespace ampscope::cli
