// The names of a job's attempts. The first has the name after `-o`, such as run.db, and the second
// run.attempt2.db, so that a glob which finds one finds all.
#pragma once

#include <string>
#include <string_view>

namespace ampscope {

inline constexpr std::string_view kSpoolSuffix = ".spool";

struct AttemptName {
  std::string output;
  int number = 1;
  bool is_numbered =
      false;  ///< The path said its number. run.attempt1.db stands for the first attempt alone.

  std::string path() const;
};

/// Takes the path of a database or of its spool.
AttemptName parse_attempt_name(std::string_view path);

}  // namespace ampscope
