#include "analyzers/measure/hotspots.hpp"

#include <algorithm>

#include "analyzers/base/statistics.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

void keep_longest(std::vector<Hotspot>& hotspots, std::size_t most) {
  std::ranges::stable_sort(hotspots, std::greater(), [](const Hotspot& each) { return each.total.time; });
  if (hotspots.size() > most) hotspots.resize(most);
}

}  // namespace

Hotspots find_hotspots(const Run& run, std::size_t most) {
  Hotspots result;
  double kernel_time = 0;
  for (const auto* totals : {&run.totals.kernels, &run.totals.comm_kernels}) {
    for (const auto& [name, total] : *totals) {
      result.kernels.push_back({.name = name, .total = total, .is_comm = totals == &run.totals.comm_kernels});
      kernel_time += static_cast<double>(total.time);
    }
  }
  keep_longest(result.kernels, most);
  for (Hotspot& kernel : result.kernels) kernel.share = share(kernel.total.time, kernel_time);

  for (const auto& [name, total] : run.totals.ranges) result.ranges.push_back({name, total});
  keep_longest(result.ranges, most);

  Nanoseconds known = 0;
  for (const auto& [name, total] : run.totals.kernels) {
    const auto precision = matrix_precision(name);
    if (!precision) continue;
    result.matrix_time[*precision] = saturating_add(result.matrix_time[*precision], total.time);
    if (precision != Precision::unknown) known = saturating_add(known, total.time);
  }
  if (known > result.matrix_time[Precision::unknown]) {
    result.reduced_precision_share = share(result.matrix_time[Precision::reduced], known);
  }
  return result;
}

}  // namespace ampscope
