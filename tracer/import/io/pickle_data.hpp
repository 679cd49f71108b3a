// Python's pickles, as far as they are plain data. Nothing in one is ever run.
#pragma once

#include <string>
#include <string_view>

namespace ampscope::import {

bool is_pickle(std::string_view head);

/// Tuples become arrays, and keys strings. Throws InputError, naming `path`, for an opcode that names code,
/// for damage, past 32 levels of nesting, and past 20 million values or 1 GiB of JSON. A file that is
/// small on disk may hold fewer.
std::string pickle_as_json(std::string_view pickle, const std::string& path, std::size_t file_size);

}  // namespace ampscope::import
