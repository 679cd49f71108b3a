// Reads the job's own frames from a Python stack. All of it needs the GIL.
#pragma once

#include <string>
#include <unordered_map>

#include "python_abi.hpp"
#include "tracer/records/stacks.hpp"

namespace ampscope::shim {

class JobFrames {
 public:
  explicit JobFrames(std::string hooks_folder) : hooks_folder_(std::move(hooks_folder)) {}

  /// The `frames` of a StackSample, from this frame outwards. Empty if all are the runtime's or the hook's.
  std::string text_from(PyObject* innermost);

 private:
  CodeOwner owner_of_file(PyObject* file);

  std::string hooks_folder_;
  /// It keeps each name alive, so that no other takes its address.
  std::unordered_map<PyObject*, CodeOwner> owners_;
};

}  // namespace ampscope::shim
