#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "tracer/records/names.hpp"

namespace ampscope {

using SettingTexts = std::map<std::string, std::string>;

enum class FloatType { fp16, bf16, fp32, fp64 };
template <>
inline constexpr auto kNames<FloatType> = names("fp16", "bf16", "fp32", "fp64");

/// How gradients are reduced: DistributedDataParallel's way, or another of ampscope-trainer's.
enum class Reduction { ddp, apex, horovod, delay, flat };
template <>
inline constexpr auto kNames<Reduction> = names("ddp", "apex", "horovod", "delay", "flat");

/// What a job says of itself in its `config` marks, as far as the analysis asks. A value that makes no sense
/// counts as not given.
struct JobSettings {
  bool from_trainer = false;
  std::optional<FloatType> dtype;  ///< That the passes compute in.
  bool locates_overflows = false;
  bool uses_lbfgs = false;
  std::optional<int> micro_batches;
  std::optional<double> samples_per_step;

  std::optional<Reduction> reduction;
  std::optional<std::int64_t> bucket_size;
  std::optional<std::int64_t> first_bucket_size;
  bool first_bucket_fixed = false;  ///< Whatever the cap, as in PyTorch before 2.4.

  std::optional<int> stages;
  std::optional<int> chunks;

  /// Whether the type has at least fp32's range, and so needs no loss scale.
  bool has_wide_range() const { return dtype && dtype != FloatType::fp16; }
};

JobSettings parse_job_settings(const SettingTexts& config);

}  // namespace ampscope
