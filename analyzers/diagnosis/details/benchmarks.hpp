// What the finding about a benchmark holds.
#pragma once

#include <string>

#include "tracer/records/records.hpp"

namespace ampscope {

/// All the failures of one kind.
struct FailedBenchmark {
  LoggedFailure first;
  std::string source;     ///< The file that shows the first.
  std::int64_t runs = 0;  ///< With each process that ran alone as one.
};

}  // namespace ampscope
