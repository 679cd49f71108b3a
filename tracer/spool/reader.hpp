// A spool as a source of records.
#pragma once

#include <string>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope {

/// Whether `path` is a spool's folder, of any version.
bool is_spool(const std::string& path);

/// One source for each process, which may be none. A live spool is read as it stands now. Damage is
/// skipped and counted in `data_quality`. Throws InputError for a spool of a later version.
std::vector<Source> open_spool(const std::string& path);

}  // namespace ampscope
