// How much work the whole job does in a step and in a second.
#pragma once

#include "analyzers/measure/hotspots.hpp"
#include "analyzers/measure/layout.hpp"
#include "analyzers/measure/run_time.hpp"

namespace ampscope {

struct Throughput {
  /// Over the steady steps, with their pauses.
  std::optional<double> samples_per_second;
  std::optional<double> tokens_per_second;
  std::optional<double> tokens_per_step;
  std::optional<double> padding_share;
  std::optional<double> flops_per_step;
  std::optional<double> flops_per_rank;
  /// Of one device, in TFLOPS. The first is at the median step.
  std::optional<double> achieved_tflops;
  std::optional<double> peak_tflops;
  std::string_view peak_type;  ///< Empty if the user gave the peak.
  std::optional<double> mfu;
  std::optional<std::int64_t> peak_memory;  ///< Of any rank and step.
  std::optional<std::int64_t> allocator_retries;
};

Throughput measure_throughput(const Run& run, const StepSummary& summary, const RunTime& run_time,
                              const Layout& layout, const Hotspots& hotspots,
                              std::optional<double> peak_tflops);

}  // namespace ampscope
