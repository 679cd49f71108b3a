// The files of a job's attempts. Until an attempt's database is written, a link to its spool stands in its
// place. That link claims the name for one `record` among many, lets a glob such as run-*.db find a job that
// is running or was killed, and leads to a spool under --spool-dir.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ampscope::cli {

/// Whether `path` is such a link. Its spool may be gone, or on another machine.
bool is_spool_link(const std::string& path);

/// The spool of the attempt whose database is or will be `path`, if it is at hand.
std::optional<std::string> spool_of(const std::string& path);

/// Where the user's own links lead.
std::string behind_links(const std::string& path);

/// Finds attempts by their names. It lists each folder once, since one may hold the files of thousands of
/// ranks.
class AttemptFinder {
 public:
  /// The database's path for each attempt that has left anything, by number.
  std::vector<std::string> attempts_of(const std::string& output);

 private:
  using Numbers = std::map<std::string, std::set<int>>;  ///< By the output's file name.
  std::map<std::string, Numbers> folders_;
};

}  // namespace ampscope::cli
