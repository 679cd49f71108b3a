#pragma once

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "cli/process/interruption.hpp"

namespace ampscope::cli {

/// A file that is written under another name, and takes its own only when it is whole. An exception or a
/// signal before then leaves nothing behind.
class PendingFile {
 public:
  explicit PendingFile(std::string path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  const std::string& temporary_path() const { return temporary_; }
  void publish();

 private:
  std::string path_;
  std::string temporary_;
  std::optional<UnfinishedWork> unfinished_;
};

/// Throws InputError if `path` cannot be created, or exists and `force` is not set.
void check_output_is_free(const std::string& path, bool force);

/// Throws InputError if `path` is one of the inputs.
void check_output_is_no_input(const std::string& path, const std::vector<std::string>& inputs);

/// Writes to standard output if `path` is empty or "-".
void write_output(const std::string& path, const std::function<void(std::ostream&)>& write);

}  // namespace ampscope::cli
