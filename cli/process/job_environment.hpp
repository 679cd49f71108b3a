// The environment that `record` gives the job.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace ampscope::cli {

using Environment = std::map<std::string, std::string>;

Environment current_environment();

/// Where the capture library is: in ../lib from this program, so that an installed tree can be moved.
std::filesystem::path capture_library_path();

struct JobRequest {
  std::string spool;  ///< Absolute. Empty to leave the capturing to another tool.
  bool cupti = true;
  bool python_hook = true;
  bool locate_overflow = false;
  std::string fingerprint;  ///< The steps as A:B, or empty for none.
  std::string bad_batches;  ///< An absolute folder, or empty to save none.
};

struct JobEnvironment {
  Environment variables;
  /// What another tool holds, and so will be missing.
  std::vector<std::string> warnings;
};

/// Throws InputError when the library is missing.
JobEnvironment build_job_environment(Environment inherited, const JobRequest& request);

}  // namespace ampscope::cli
