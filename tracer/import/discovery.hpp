// Finds the sources in the files, folders, archives, pipes and spools that a user names.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tracer/import/formats.hpp"

namespace ampscope::import {

/// What the program provides, since it owns the standard streams, the signals and the temporary files.
struct Surroundings {
  std::span<const Format> formats;
  /// A new temporary path, for a file or a folder that the user knows by this name.
  std::function<std::string(const std::string& name)> reserve_for;
  /// Is told of each path that is made below a reserved one.
  std::function<void(const std::string& path)> claim;
  std::function<void(const std::string& path, const std::string& name, const std::string& saved)> save_stream;
  /// Whether an entry of a folder only leads to another entry of it.
  std::function<bool(const std::string& path)> is_alias;
  std::function<void(std::string_view message)> say;
};

struct FoundInputs {
  std::vector<Source> sources;
  std::vector<QualityNote> notes;  ///< About the inputs as a whole.
};

/// Each file is recognised by its content, and "-" is standard input. Throws InputError.
FoundInputs find_inputs(const std::vector<std::string>& paths, const Surroundings& surroundings);

}  // namespace ampscope::import
