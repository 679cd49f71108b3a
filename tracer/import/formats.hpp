// Tells the outside formats apart by their content.
#pragma once

#include <string>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope::import {

enum class Format { foreign, kineto, nsys_sqlite, nsys_report, nvprof, training_log, nccl_tests };

struct Recognition {
  Format format = Format::foreign;
  std::string why_foreign;  ///< The cause and the way out.
};

/// Throws InputError if the file cannot be read.
Recognition recognise(const std::string& path);

/// For any format but `foreign` and `nsys_report`.
std::vector<Source> open_file(const std::string& path, Format format);

}  // namespace ampscope::import
