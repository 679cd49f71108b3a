#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"
#include "analyzers/process/classifier.hpp"

namespace ampscope {

/// Summed over all ranks.
struct Hotspot {
  std::string name;
  NamedTotal total;
  std::optional<double> share;  ///< Of all kernels' time. Ranges nest, so they have none.
  bool is_comm = false;
};

struct Hotspots {
  std::vector<Hotspot> kernels;
  std::vector<Hotspot> ranges;
  TimeBy<Precision> matrix_time;
  /// Of the matrix time whose precision is known. Nothing when that is under half of it.
  std::optional<double> reduced_precision_share;
};

Hotspots find_hotspots(const Run& run, std::size_t most);

}  // namespace ampscope
