#pragma once

#include <stdexcept>
#include <string>

namespace ampscope::trainer {

/// Bad options, environment or input: exit code 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void refuse_if(bool wrong, const std::string& reason) {
  if (wrong) throw UsageError(reason);
}

}  // namespace ampscope::trainer
