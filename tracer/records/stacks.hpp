// Python stacks, and whose code their frames are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "tracer/records/names.hpp"
#include "tracer/records/string_pool.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {

enum class StackCause {
  standstill,
  gil_held,  ///< A standstill in which one thread kept Python's lock.
  exception,
  signal,
  collective,  ///< Where a collective that has not ended was called.
};
template <>
inline constexpr auto kNames<StackCause> =
    names("standstill", "gil_held", "exception", "signal", "collective");

/// A Python stack of the thread that trains.
struct Stack {
  std::int64_t time = 0;
  StackCause cause = StackCause::standstill;
  std::string frames;  ///< Innermost first. Each is a line of file, line number and function, between tabs.
};

/// Where the thread that trains was at one moment.
struct StackSample {
  std::int64_t time = 0;
  /// The time since the sample before, which this one stands for. It is 0 where a collective is called.
  std::int64_t span = 0;
  /// As in a Stack, but only the innermost frame of a package, and the innermost two of the user's.
  StringId frames = kNoString;
};

enum class CodeOwner {
  runtime,  ///< Python's library, PyTorch, and the code that they generate.
  package,  ///< Anything else that is installed.
  user,
};

constexpr CodeOwner owner_of(std::string_view file) {
  const auto has = [file](std::string_view part) { return contains(file, part); };
  // Inductor names its modules by a hash, in a folder that the job may choose.
  constexpr std::size_t kHashedName = 55;
  const std::string_view name = file.substr(file.rfind('/') + 1);
  if (name.size() == kHashedName && name.starts_with('c') && !contains(name, "_")) return CodeOwner::runtime;
  if (std::ranges::any_of(names("-packages/torch/", "-packages/triton/", "-packages/typing_extensions",
                                "/pytorch/torch/", "<frozen ", "<eval_with_key>", "<string>"),
                          has))
    return CodeOwner::runtime;
  if (has("site-packages/") || has("dist-packages/")) return CodeOwner::package;
  return has("/lib/python3") || has("/lib64/python3") ? CodeOwner::runtime : CodeOwner::user;
}

}  // namespace ampscope
