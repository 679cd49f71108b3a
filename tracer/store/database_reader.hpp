#pragma once

#include <string>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope::store {

/// Whether an SQLite file that begins with these bytes is one of ours.
bool is_ampscope_database(std::string_view head);

/// One source for each process.
std::vector<Source> open_database(const std::string& path);

}  // namespace ampscope::store
