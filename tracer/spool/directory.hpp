// A spool as a folder: making it, finding its processes and removing it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tracer/spool/format.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::spool {

std::string manifest_path(const std::string& spool);

/// The processes' files, oldest first.
std::vector<std::string> process_files(const std::string& spool);

/// Whether a living process holds the file's lock. Nothing where the file system cannot tell.
std::optional<bool> is_locked(const std::string& path);
std::optional<bool> is_locked(const File& file);

/// How many processes still record to the spool.
int count_writers(const std::string& spool);

/// Makes the spool, and returns its manifest with a lock that says that it is in use. With `replace`, an
/// old spool that nobody uses gives way. Throws InputError.
File create_spool(const std::string& spool, const Manifest& request, bool replace);

/// Removes the spool's own files, and the folder if that leaves it empty.
void remove_spool(const std::string& spool);

}  // namespace ampscope::spool
