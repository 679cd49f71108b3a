// Temporary files, for inputs that cannot be read where they are.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "cli/process/interruption.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::cli {

/// A folder under TMPDIR, made when first needed. It is removed at the end, also if a signal ends the
/// program. Main thread only, except with_true_names().
class ScratchSpace {
 public:
  ScratchSpace() = default;
  ScratchSpace(const ScratchSpace&) = delete;
  ScratchSpace& operator=(const ScratchSpace&) = delete;
  ~ScratchSpace();

  /// A path in the folder. Nothing is made there. Throws InputError if the folder cannot be made.
  std::string reserve(const std::string& file_name);
  /// A new such path, for a file or a folder that the user knows by this name.
  std::string reserve_for(const std::string& true_name);
  /// For what is made below a reserved path, each folder before what it holds.
  void remove_when_stopped(const std::string& path);

  bool is_used() const { return !folder_.empty(); }
  /// The text with each path from reserve_for() replaced by its name.
  std::string with_true_names(std::string text) const;

 private:
  std::string folder_;
  std::vector<std::string> true_names_;
  std::deque<UnfinishedWork> unfinished_;
};

/// The sources keep the space alive, and nothing that they send or throw names a temporary file. The first
/// also sends the notes, which are about the inputs as a whole.
std::vector<Source> with_true_names(std::vector<Source> sources, const std::shared_ptr<ScratchSpace>& scratch,
                                    std::vector<QualityNote> notes);

}  // namespace ampscope::cli
