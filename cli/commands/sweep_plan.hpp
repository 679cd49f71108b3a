#pragma once

#include <string>
#include <vector>

#include "cli/process/job_environment.hpp"

namespace ampscope::cli {

struct Configuration {
  std::string name;       ///< "bucket=1MiB NCCL_ALGO=Ring"
  std::string file_stem;  ///< Safe in a file name, and the same whenever this configuration is planned.
  std::vector<std::string> command;
  Environment variables;
};

/// The product of the `--vary NAME=A,B,...` lists, the last changing fastest. A value replaces {NAME} in
/// the command's arguments; the argument {NAME...} becomes one for each of the value's words; and a name
/// that the command does not hold is set in the environment. Throws InputError.
std::vector<Configuration> plan_sweep(const std::vector<std::string>& lists,
                                      const std::vector<std::string>& command);

}  // namespace ampscope::cli
