// Errors end the process where they arise, on any thread. Unwinding would wait for collectives that may never
// end, and would close the ranges that tell a recording where this rank stood.
#pragma once

#include <string>

namespace ampscope::trainer {

[[noreturn]] void stop_rank(int exit_code, const std::string& message);

/// The exit code is 2 for a UsageError, else 1.
void stop_on_uncaught_exceptions();

void sign_errors_as_rank(int rank);

}  // namespace ampscope::trainer
