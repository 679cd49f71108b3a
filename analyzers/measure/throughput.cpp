#include "analyzers/measure/throughput.hpp"

#include <algorithm>

#include "analyzers/measure/device_peaks.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// Over the steady steps that give the figure.
template <typename Number>
std::optional<double> mean_step(const Rank& rank, std::optional<Number> Usage::* figure) {
  std::vector<Number> values;
  for (std::size_t step = 0; step < rank.usage.size(); ++step) {
    if (rank.steps[step].steady && rank.usage[step].*figure) values.push_back(*(rank.usage[step].*figure));
  }
  return values.empty() ? std::nullopt : std::optional(mean(values));
}

/// Over the ranks that give the figure.
std::optional<double> mean_rank(const Run& run, auto figure) {
  std::vector<double> values;
  for (const Rank& rank : run.ranks) {
    if (const std::optional<double> value = figure(rank)) values.push_back(*value);
  }
  return values.empty() ? std::nullopt : std::optional(mean(values));
}

/// A job may count only a step that it samples.
std::optional<double> flops_of(const Rank& rank) {
  if (const auto counted = mean_step(rank, &Usage::flops)) return counted;
  const auto step =
      std::ranges::find_if(rank.usage, [](const Usage& each) { return each.flops.has_value(); });
  return step != rank.usage.end() ? step->flops : std::nullopt;
}

/// The time that goes with the mean step's FLOPs. Where batches vary, the median step has another batch.
Nanoseconds time_of_mean_work(const Run& run, const StepSummary& summary, const RunTime& run_time) {
  const auto varies = [](const Rank& rank) {
    const std::optional<double> usual = mean_step(rank, &Usage::flops);
    return usual && std::ranges::any_of(rank.usage, [&](const Usage& each) {
             return each.flops && std::abs(*each.flops - *usual) > *usual / 20;
           });
  };
  if (std::ranges::none_of(run.ranks, varies)) return *summary.step_time();
  std::vector<Nanoseconds> times;
  for (const AccountedStep& step : run_time.steps) {
    if (!step.warm_up) times.push_back(step.time - (step.cause == Cause::uneven_batches ? 0 : step.excess));
  }
  return std::llround(mean(times));
}

std::optional<double> padding_of(const Run& run) {
  double padding = 0;
  double tokens = 0;
  for (const Rank& rank : run.ranks) {
    for (const Usage& each : rank.usage) {
      if (!each.padding || !each.tokens) continue;
      tokens += static_cast<double>(*each.tokens);
      padding += static_cast<double>(*each.tokens) * *each.padding;
    }
  }
  return tokens > 0 ? std::optional(padding / tokens) : std::nullopt;
}

/// A job in FP8 does some products in it and some in bf16, so neither peak is its own.
bool uses_fp8(const Run& run) {
  return std::ranges::any_of(run.totals.kernels, [](const auto& kernel) {
    constexpr std::string_view kMarks[] = {"fp8", "e4m3", "e5m2", "nvjet_q", "nvjet_r", "_qq", "_f8"};
    const std::string name = lower_case(kernel.first);
    return matrix_precision(name) &&
           std::ranges::any_of(kMarks, [&name](std::string_view mark) { return contains(name, mark); });
  });
}

void find_peak(const Run& run, const Hotspots& hotspots, Throughput& result) {
  const Lane* lane = run.ranks.front().main_lane();
  const auto peaks = lane != nullptr ? peaks_of(lane->device_name) : std::nullopt;
  if (!peaks || uses_fp8(run)) return;
  const TimeBy<Precision>& time = hotspots.matrix_time;
  const bool is_half =
      run.job.dtype ? run.job.dtype <= FloatType::bf16 : hotspots.reduced_precision_share > 0.1;
  if (is_half) {
    result.peak_tflops = peaks->half;
    result.peak_type = "fp16 and bf16";
  } else if (hotspots.reduced_precision_share && run.job.dtype != FloatType::fp64) {
    const bool is_tf32 = peaks->tf32 && time[Precision::tf32] > time[Precision::full] / 10;
    result.peak_tflops = is_tf32 ? *peaks->tf32 : peaks->fp32;
    result.peak_type = is_tf32 ? "tf32" : "fp32";
  }
}

void add_memory(const Run& run, Throughput& result) {
  for (const Rank& rank : run.ranks) {
    for (const FailedAllocation& each : rank.memory.failures)
      result.peak_memory = std::max(result.peak_memory, each.allocated);
    for (const MemoryPoint& each : rank.memory.points)
      result.peak_memory = std::max(result.peak_memory.value_or(0), each.total());
    for (const Usage& each : rank.usage) {
      result.peak_memory = std::max(result.peak_memory, each.peak_memory);
      if (each.allocator_retries)
        result.allocator_retries =
            saturating_add(result.allocator_retries.value_or(0), *each.allocator_retries);
    }
  }
}

}  // namespace

Throughput measure_throughput(const Run& run, const StepSummary& summary, const RunTime& run_time,
                              const Layout& layout, const Hotspots& hotspots,
                              std::optional<double> peak_tflops) {
  Throughput result{.padding_share = padding_of(run), .peak_tflops = peak_tflops};
  add_memory(run, result);
  if (!(summary.step_time() > 0) || run_time.steady_time <= 0) return result;

  const auto ranks =
      static_cast<double>(run.world_size.value_or(static_cast<int>(run.traced_ranks().size())));
  // The ranks of a tensor group, and the stages of a pipeline, work on the same samples. A log counts all.
  const double batches = run.traced_ranks().empty()
                             ? 1
                             : std::max(1.0, ranks / layout.size_of(GroupRole::tensor).value_or(1) /
                                                 layout.size_of(GroupRole::pipeline).value_or(1));
  const auto of_job = [&](std::optional<std::int64_t> Usage::* count) {
    const auto own = mean_rank(run, [count](const Rank& rank) { return mean_step(rank, count); });
    return own ? std::optional(*own * batches) : std::nullopt;
  };
  const double steps_per_second =
      1e9 * share(summary.steps - summary.warm_up - summary.sampled, run_time.steady_time);
  result.tokens_per_step = of_job(&Usage::tokens);
  if (result.tokens_per_step) result.tokens_per_second = *result.tokens_per_step * steps_per_second;
  // The loader's batch size is the surer count, since a model's input need not have its samples first.
  if (const auto samples = run.job.samples_per_step ? run.job.samples_per_step : of_job(&Usage::samples))
    result.samples_per_second = *samples * steps_per_second;

  // The other stages of a pipeline cannot stand in for one that has no count.
  if (layout.size_of(GroupRole::pipeline) > 1 &&
      !std::ranges::all_of(run.traced_ranks(), [](const Rank& rank) { return flops_of(rank).has_value(); }))
    return result;
  result.flops_per_rank = mean_rank(run, flops_of);
  if (!result.flops_per_rank) return result;
  if (ranks > 0) result.flops_per_step = *result.flops_per_rank * ranks;
  result.achieved_tflops = share(*result.flops_per_rank, time_of_mean_work(run, summary, run_time)) / 1e3;
  if (!peak_tflops) find_peak(run, hotspots, result);
  if (result.peak_tflops) result.mfu = *result.achieved_tflops / *result.peak_tflops;
  return result;
}

}  // namespace ampscope
