#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "analyzers/model/group_role.hpp"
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

/// What drives the training loop. `none` is a loop of the user's own, and `trainer` is ampscope-trainer.
/// `megatron` is Megatron-LM, with its flags, and `megatron_core` is its library under another loop.
enum class Framework {
  unknown,
  none,
  transformers,
  accelerate,
  lightning,
  deepspeed,
  trainer,
  megatron,
  megatron_core,
  torchtitan
};
template <>
inline constexpr auto kNames<Framework> =
    names("unknown", "none", "transformers", "accelerate", "lightning", "deepspeed", "ampscope-trainer",
          "megatron", "megatron_core", "torchtitan");

/// `zero0` is DeepSpeed with nothing sharded.
enum class Sharding { fsdp1, fsdp2, zero0, zero1, zero2, zero3 };
template <>
inline constexpr auto kNames<Sharding> = names("fsdp1", "fsdp2", "zero0", "zero1", "zero2", "zero3");

/// The schedules of torch.distributed.pipelining that have one stage on each rank.
enum class Schedule { gpipe, one_forward_one_backward };
template <>
inline constexpr auto kNames<Schedule> = names("ScheduleGPipe", "Schedule1F1B");

/// What a job says of itself in its `config` marks, as far as the analysis asks. A value that makes no sense
/// counts as not given.
struct JobSettings {
  Framework framework = Framework::unknown;
  bool on_gpu = false;
  std::optional<FloatType> dtype;  ///< That the passes compute in.
  bool locates_overflows = false;
  bool marks_pauses = false;  ///< So that a pause without a mark did not happen.
  bool uses_lbfgs = false;
  bool tests_links = false;  ///< It is `python -m ampscope.links`, and trains nothing.
  std::optional<int> micro_batches;
  std::optional<double> samples_per_step;
  std::optional<double> max_gradient_norm;
  /// The job adds its ranks' losses and gradients up, so its loss is this many times their mean.
  double loss_parts = 1;
  /// The ranks in each dimension, where the framework states them.
  std::map<GroupRole, int> layout;

  std::optional<Reduction> reduction;
  std::optional<std::int64_t> bucket_size;
  std::optional<std::int64_t> first_bucket_size;
  bool first_bucket_fixed = false;  ///< Whatever the cap, as in PyTorch before 2.4.

  std::optional<Sharding> sharding;
  std::optional<int> fsdp_units;
  bool hybrid_shard = false;  ///< FSDP1 shards within groups, and replicates across them.
  std::optional<bool> reshards_after_forward;
  std::optional<bool> overlaps_comm;  ///< DeepSpeed's `overlap_comm`.

  std::optional<int> stages;          ///< Ranks that a chunk passes through.
  std::optional<int> virtual_stages;  ///< In all, where each of those ranks has several.
  std::optional<int> chunks;
  std::optional<Schedule> schedule;

  /// Whether the type has at least fp32's range, and so needs no loss scale.
  bool has_wide_range() const { return dtype && dtype != FloatType::fp16; }
};

JobSettings parse_job_settings(const SettingTexts& config, bool on_gpu);

}  // namespace ampscope
