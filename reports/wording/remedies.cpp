#include "reports/wording/remedies.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ampscope::reports {
namespace {

constexpr std::int64_t kKiB = 1 << 10;
constexpr std::int64_t kMiB = 1 << 20;

/// The framework whose user sets DistributedDataParallel up, if the job uses that.
Framework around_ddp(const JobSettings& job) {
  return job.reduction == Reduction::ddp && !job.sharding ? job.framework : Framework::unknown;
}

/// Whether the job's own code calls this version of FSDP.
bool calls(const JobSettings& job, Sharding sharding) {
  return job.framework == Framework::none && job.sharding == sharding;
}

/// DeepSpeed has one configuration, whichever framework starts it.
std::string zero_setting(std::string_view setting) {
  return fmt::format(R"("zero_optimization": {{{}}})", setting);
}

struct Flag {
  Framework framework;
  Remedy remedy;
  const char* text;
};

// clang-format off
constexpr Flag kFlags[] = {
    {Framework::transformers, Remedy::save_less_often, "save_steps"},
    {Framework::transformers, Remedy::evaluate_less_often, "eval_steps"},
    {Framework::transformers, Remedy::checkpoint_activations, "TrainingArguments(gradient_checkpointing=True)"},
    {Framework::transformers, Remedy::fuse_optimizer, R"(TrainingArguments(optim="adamw_torch_fused"))"},

    {Framework::lightning, Remedy::save_less_often, "every_n_train_steps"},
    {Framework::lightning, Remedy::evaluate_less_often, "val_check_interval"},

    {Framework::megatron, Remedy::save_less_often, "--save-interval"},
    {Framework::megatron, Remedy::save_in_background, "--async-save"},
    {Framework::megatron, Remedy::evaluate_less_often, "--eval-interval"},
    {Framework::megatron, Remedy::collect_garbage_together, "--manual-gc --manual-gc-interval 100"},
    {Framework::megatron, Remedy::overlap, "--overlap-grad-reduce"},
    {Framework::megatron, Remedy::narrow_gradients, "--grad-reduce-in-bf16"},
    {Framework::megatron, Remedy::smaller_chunks, "--micro-batch-size"},
    {Framework::megatron, Remedy::balance_stages, "--decoder-first-pipeline-num-layers --decoder-last-pipeline-num-layers"},
    {Framework::megatron, Remedy::bucket_size, "--ddp-bucket-size"},
    {Framework::megatron, Remedy::micro_batch, "--micro-batch-size"},
    {Framework::megatron, Remedy::checkpoint_activations, "--recompute-granularity full --recompute-method block --recompute-num-layers"},
    {Framework::megatron, Remedy::shard_optimizer, "--use-distributed-optimizer"},

    {Framework::megatron_core, Remedy::save_in_background, "dist_checkpointing.save(async_sharded_save=True)"},
    {Framework::megatron_core, Remedy::overlap, "DistributedDataParallelConfig(overlap_grad_reduce=True)"},
    {Framework::megatron_core, Remedy::narrow_gradients, "DistributedDataParallelConfig(grad_reduce_in_fp32=False)"},

    {Framework::torchtitan, Remedy::save_less_often, "--checkpoint.interval"},
    {Framework::torchtitan, Remedy::save_in_background, "--checkpoint.async_mode async"},
    {Framework::torchtitan, Remedy::evaluate_less_often, "--validation.freq"},
    {Framework::torchtitan, Remedy::collect_garbage_together, "--training.gc_freq 500"},
    {Framework::torchtitan, Remedy::keep_gathered, "--parallelism.fsdp_reshard_after_forward never"},
    {Framework::torchtitan, Remedy::smaller_chunks, "--parallelism.pipeline_parallel_microbatch_size"},
    {Framework::torchtitan, Remedy::balance_stages, "--parallelism.pipeline_parallel_first_stage_less_layers --parallelism.pipeline_parallel_last_stage_less_layers"},
    {Framework::torchtitan, Remedy::micro_batch, "--training.local_batch_size"},
    {Framework::torchtitan, Remedy::checkpoint_activations, "--activation_checkpoint.mode full"},
    {Framework::torchtitan, Remedy::fuse_optimizer, "--optimizer.implementation fused"},
};
// clang-format on

}  // namespace

Code flag_for(const JobSettings& job, Remedy remedy) {
  const auto* found = std::ranges::find_if(
      kFlags, [&](const Flag& each) { return each.framework == job.framework && each.remedy == remedy; });
  return found != std::end(kFlags) ? Code(found->text) : std::nullopt;
}

std::string with_code(std::string_view sentence, const Code& code) {
  if (!code) return fmt::format("{}.", sentence);
  const bool changes_a_call = code->ends_with(')') && code->find('=') != std::string::npos;
  return fmt::format("{}: `{}`{}.", sentence, *code, changes_a_call ? " (keep its other arguments)" : "");
}

Code bucket_size_code(const JobSettings& job, std::int64_t bytes, BucketOrder order) {
  if (job.framework == Framework::trainer) {
    return bytes % kMiB == 0
               ? fmt::format("--allreduce ddp --bucket-size {}MiB", bytes / kMiB)
               : fmt::format("--allreduce ddp --bucket-size {}KiB", std::max<std::int64_t>(1, bytes / kKiB));
  }
  // Megatron counts a bucket's elements, and reduces them in fp32 unless they are in fp16.
  if (const Code flag = flag_for(job, Remedy::bucket_size))
    return fmt::format("{} {}", *flag, bytes / (job.dtype == FloatType::fp16 ? 2 : 4));
  if (job.sharding >= Sharding::zero1)
    return zero_setting(
        fmt::format(R"("reduce_bucket_size": {})", bytes / (job.dtype == FloatType::fp32 ? 4 : 2)));
  const double cap = static_cast<double>(bytes) / kMiB;
  const char* unused = order == BucketOrder::definition ? ", find_unused_parameters=True" : "";
  switch (around_ddp(job)) {
    case Framework::none:
      return fmt::format("model = DistributedDataParallel(model, bucket_cap_mb={}{})", cap, unused);
    case Framework::transformers:
      return fmt::format("TrainingArguments(ddp_bucket_cap_mb={})", cap);
    case Framework::accelerate:
      return fmt::format("Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(bucket_cap_mb={}{})])",
                         cap, unused);
    case Framework::lightning:
      return fmt::format("Trainer(strategy=DDPStrategy(bucket_cap_mb={}{}))", cap, unused);
    default:
      return std::nullopt;
  }
}

Code narrow_gradients_code(const JobSettings& job) {
  if (job.framework == Framework::trainer) return "--comm-dtype bf16";
  if (Code flag = flag_for(job, Remedy::narrow_gradients)) return flag;
  if (job.sharding >= Sharding::zero0) return R"("communication_data_type": "bf16")";
  const Framework framework = around_ddp(job);
  // A build of PyTorch without NCCL refuses that hook by its name, though Gloo can run it.
  if (framework == Framework::none && !job.on_gpu)
    return "model.register_comm_hook(None, lambda state, bucket: default_hooks.bf16_compress_hook(state, "
           "bucket))";
  // Lightning registers a hook only on a GPU.
  switch (job.on_gpu ? framework : Framework::unknown) {
    case Framework::none:
      return "model.register_comm_hook(None, default_hooks.bf16_compress_hook)";
    case Framework::accelerate:
      return "Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(comm_hook=DDPCommunicationHookType."
             "BF16)])";
    case Framework::lightning:
      return "Trainer(strategy=DDPStrategy(ddp_comm_hook=default_hooks.bf16_compress_hook))";
    default:
      return std::nullopt;
  }
}

Code reduce_once_code(const JobSettings& job) {
  if (around_ddp(job) == Framework::none || calls(job, Sharding::fsdp1)) return "with model.no_sync():";
  if (calls(job, Sharding::fsdp2)) return "model.set_requires_gradient_sync(is_last_micro_batch)";
  if (job.sharding >= Sharding::zero2) return zero_setting(R"("stage": 1)");
  return around_ddp(job) == Framework::accelerate ? Code("with accelerator.no_sync(model):") : std::nullopt;
}

Code more_chunks_code(const JobSettings& job, int chunks) {
  if (job.framework == Framework::trainer) return fmt::format("--chunks {}", chunks);
  if (job.framework != Framework::none || !job.schedule) return flag_for(job, Remedy::smaller_chunks);
  return fmt::format("{}(stage, n_microbatches={})", name_of(*job.schedule), chunks);
}

Code balance_stages_code(const JobSettings& job) {
  return job.framework == Framework::trainer ? Code("--balance auto") : flag_for(job, Remedy::balance_stages);
}

Code shard_by_layer_code(const JobSettings& job) {
  if (calls(job, Sharding::fsdp2)) return "for layer in layers: fully_shard(layer)";
  if (calls(job, Sharding::fsdp1))
    return "FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({Layer}))";
  return std::nullopt;
}

Code overlap_code(const JobSettings& job) {
  if (calls(job, Sharding::fsdp2)) return "layer.set_modules_to_forward_prefetch([next_layer])";
  if (calls(job, Sharding::fsdp1))
    return "FullyShardedDataParallel(model, forward_prefetch=True, "
           "backward_prefetch=BackwardPrefetch.BACKWARD_PRE)";
  if (job.overlaps_comm == true) return std::nullopt;
  return job.sharding >= Sharding::zero1 ? Code(zero_setting(R"("overlap_comm": true)"))
                                         : flag_for(job, Remedy::overlap);
}

Code keep_gathered_code(const JobSettings& job) {
  if (calls(job, Sharding::fsdp2)) return "fully_shard(layer, reshard_after_forward=False)";
  // Under this strategy the replicas of a hybrid job would no longer share their gradients.
  if (calls(job, Sharding::fsdp1) && !job.hybrid_shard)
    return "FullyShardedDataParallel(model, sharding_strategy=ShardingStrategy.SHARD_GRAD_OP)";
  return job.sharding == Sharding::zero3 ? Code(zero_setting(R"("stage": 2)"))
                                         : flag_for(job, Remedy::keep_gathered);
}

}  // namespace ampscope::reports
