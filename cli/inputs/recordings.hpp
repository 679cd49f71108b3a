// What the name of a recording stands for when it is read.
#pragma once

#include <string>
#include <vector>

namespace ampscope::cli {

/// `inputs`, with each output of `record` replaced by all its attempts: the database of each, or else its
/// spool. Throws InputError if the newest attempt has nothing to read, since an earlier one would pass for
/// it.
std::vector<std::string> with_all_attempts(const std::vector<std::string>& inputs);

struct CurrentSpools {
  std::vector<std::string> paths;
  bool is_in_use = false;  ///< Otherwise they are what a killed job left, or there are none.
};

/// The spools of the newest attempt of an output. `name` may also be a spool.
CurrentSpools current_spools(const std::string& name);

}  // namespace ampscope::cli
