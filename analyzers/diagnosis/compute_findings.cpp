#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/measure/device_peaks.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

void add_slow_modules(const Figures& figures, Nanoseconds step, Findings& findings) {
  for (const SlowModule& module : figures.modules.slow) {
    const Nanoseconds cost = module.time - module.usual;
    if (share(cost, step) < thresholds::kLargeShare ||
        (!figures.run.job.on_gpu && cost < thresholds::kSlowModuleOnCpu))
      continue;
    findings.push_back({.id = FindingId::slow_module,
                        .severity = module.same_shapes ? severity_of(cost, step) : Severity::info,
                        .cost = cost,
                        .module = module.path,
                        .details = module});
  }
}

void add_fp32_matmul(const Figures& figures, Nanoseconds step, Findings& findings) {
  const std::string& device = figures.lanes.front().lane->device_name;
  if (!has_tensor_cores(device) || figures.run.job.dtype == FloatType::fp64) return;
  double all_kernels = 0;
  for (const auto& [name, total] : figures.run.totals.kernels) all_kernels += static_cast<double>(total.time);
  const Nanoseconds time = scaled_by(figures.summary.split->compute.p50,
                                     share(figures.hotspots.matrix_time[Precision::full], all_kernels));
  if (share(time, step) < thresholds::kLargeShare) return;
  const auto peaks = peaks_of(device);
  findings.push_back({.id = FindingId::fp32_matmul,
                      .severity = severity_of(time, step),
                      .cost = time,
                      .details = Fp32Matmul{share(time, step), device, peaks && peaks->tf32}});
}

}  // namespace

Findings find_slow_compute(const Figures& figures) {
  if (!figures.summary.split) return {};
  Findings findings;
  add_slow_modules(figures, figures.summary.split->duration.p50, findings);
  add_fp32_matmul(figures, figures.summary.split->duration.p50, findings);
  return findings;
}

}  // namespace ampscope
