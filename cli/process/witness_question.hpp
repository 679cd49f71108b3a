// What `record` asks a signal witness, through a socket on the witness's standard input. The answer is a
// bool.
#pragma once

#include <chrono>

namespace ampscope::cli {

/// Has the witness had this signal since then? Each one that it had makes one answer true.
struct WitnessQuestion {
  int signal = 0;
  std::chrono::steady_clock::time_point since;
};

}  // namespace ampscope::cli
