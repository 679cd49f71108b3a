// A spool as a folder: making it, finding its processes and removing it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tracer/spool/format.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::spool {

std::string manifest_path(const std::string& spool);

/// Nothing if the folder has none. The fields that its version lacks have their defaults.
std::optional<Manifest> read_manifest(const std::string& spool);

/// Of each process's file with its segments, by the former's path.
std::map<std::string, std::uint64_t> bytes_by_process(const std::string& spool);

/// The processes' files, oldest first.
std::vector<std::string> process_files(const std::string& spool);

/// Whether a living process holds the file's lock. Nothing where the file system cannot tell.
std::optional<bool> is_locked(const std::string& path);
std::optional<bool> is_locked(const File& file);

/// How many processes still record to the spool.
int count_writers(const std::string& spool);

/// Whether `record` or any process may still write to the spool, here or on another machine.
bool is_in_use(const std::string& spool);

/// Whether the `record` that made the spool is known to be running.
bool has_owner(const std::string& spool);

/// The database that the spool was made for. Empty if that lies beside it.
std::string distant_database(const std::string& spool);

/// Makes the spool, and returns its manifest, which stays open to say that the spool is in use. Nothing if
/// the name is taken. Throws InputError.
std::optional<File> create_spool(const std::string& spool, const Manifest& request,
                                 const std::string& distant_database);

/// The steps for which `watch --trace` wants detail. It may run on another machine, so it writes them to a
/// file of their own, and `record` passes them on through the manifest.
struct AskedSteps {
  std::int64_t first = 0;
  std::int64_t end = 0;
};
/// Throws InputError.
void ask_for_detail(const std::string& spool, AskedSteps steps);
void pass_on_asked_steps(const std::string& spool);

/// Where `record` builds the database, if that is to lie on the spool's file system.
std::string growing_database_path(const std::string& spool);

/// Removes the spool's own files, and the folder if that leaves it empty.
void remove_spool(const std::string& spool);

}  // namespace ampscope::spool
