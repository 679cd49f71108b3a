#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "reports/wording/memory.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// A module may be called anything, and the code is meant to be pasted.
bool is_plain_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.';
  });
}

/// Whether the user's own code makes the model, the loader and the optimizer.
bool is_set_up_by_hand(const JobSettings& job) {
  return job.framework == Framework::none || job.framework == Framework::accelerate ||
         job.framework == Framework::lightning || job.framework == Framework::unknown;
}

Code micro_batch_code(const JobSettings& job, std::int64_t size) {
  if (const Code flag = flag_for(job, job.stages > 1 ? Remedy::smaller_chunks : Remedy::micro_batch))
    return fmt::format("{} {}", *flag, size);
  if (job.framework == Framework::transformers)
    return fmt::format("TrainingArguments(per_device_train_batch_size={})", size);
  if (job.framework == Framework::deepspeed)
    return fmt::format(R"("train_micro_batch_size_per_gpu": {})", size);
  return std::nullopt;
}

Code checkpointing_code(const MemoryRemedy& remedy, const MemoryTrace& trace, const JobSettings& job) {
  if (const Code flag = flag_for(job, Remedy::checkpoint_activations))
    return job.framework == Framework::megatron ? fmt::format("{} {}", *flag, *remedy.size) : flag;
  if (job.framework == Framework::megatron_core) return std::nullopt;
  if (remedy.size == trace.blocks) {
    if (!is_plain_name(trace.block_class)) return std::nullopt;
    return fmt::format("apply_activation_checkpointing(model, check_fn=lambda m: isinstance(m, {}))",
                       trace.block_class);
  }
  const std::string& first = remedy.modules.front();
  const std::size_t dot = first.rfind('.');
  if (!is_plain_name(first)) return std::nullopt;
  const std::string list =
      dot == std::string::npos ? "model" : fmt::format("model.get_submodule(\"{}\")", first.substr(0, dot));
  return fmt::format(
      "apply_activation_checkpointing(model, check_fn=lambda m: m in list({}.children())[:{}])", list,
      *remedy.size);
}

Code shard_optimizer_code(const JobSettings& job) {
  if (job.sharding == Sharding::zero0) return R"("zero_optimization": {"stage": 1})";
  if (is_set_up_by_hand(job)) return "ZeroRedundancyOptimizer(optimizer.param_groups, type(optimizer))";
  return flag_for(job, Remedy::shard_optimizer);
}

/// The largest size up to `most` that divides `now`, so that a step can keep its batch.
std::int64_t even_part(std::int64_t most, std::int64_t now) {
  constexpr std::int64_t kMostTries = 1000;
  const std::int64_t fewest = (now + most - 1) / most;
  for (std::int64_t parts = fewest; parts < fewest + kMostTries; ++parts) {
    if (now % parts == 0) return now / parts;
  }
  return most;
}

std::string micro_batch_text(std::int64_t size, std::int64_t now) {
  if (size > now) return fmt::format("A micro-batch of up to {} would fit, instead of {}", size, now);
  const std::int64_t even = even_part(size, now);
  return fmt::format(
      "Use a micro-batch of at most {} instead of {}. To keep the batch of a step, accumulate {} times as "
      "many of {}",
      size, now, (now + even - 1) / even, even);
}

std::string checkpointing_text(const MemoryRemedy& remedy, const MemoryTrace& trace) {
  if (remedy.size == trace.blocks)
    return fmt::format("Checkpoint the activations of all {} {} modules", trace.blocks, trace.block_class);
  return fmt::format("Checkpoint the activations of {}{} ({} of the {} {} modules)", remedy.modules.front(),
                     remedy.size > 1 ? " to " + remedy.modules.back() : "", *remedy.size, trace.blocks,
                     trace.block_class);
}

std::string action_text(const MemoryRemedy& remedy, const MemoryTrace& trace) {
  switch (remedy.kind) {
    case MemoryRemedyKind::micro_batch:
      return micro_batch_text(*remedy.size, *trace.samples);
    case MemoryRemedyKind::batch_elements:
      return fmt::format("Limit a micro-batch to {} {}, by truncating long samples or by batching by size",
                         *remedy.size, trace.length ? "tokens" : "input elements");
    case MemoryRemedyKind::checkpointing:
      return checkpointing_text(remedy, trace);
    case MemoryRemedyKind::shard_optimizer:
      return fmt::format("Shard the optimizer state over the {} data-parallel ranks", *remedy.size);
    case MemoryRemedyKind::fuse_optimizer:
      return "Use a fused optimizer, which needs no temporary copy of its state";
    case MemoryRemedyKind::expandable_segments:
      break;
  }
  return "Let the allocator join its free pieces";
}

}  // namespace

Code remedy_code(const MemoryRemedy& remedy, const MemoryTrace& trace, const JobSettings& job) {
  switch (remedy.kind) {
    case MemoryRemedyKind::micro_batch:
      // A larger one has no code, because it may change what the job computes.
      return remedy.size < trace.samples ? micro_batch_code(job, even_part(*remedy.size, *trace.samples))
                                         : std::nullopt;
    case MemoryRemedyKind::batch_elements:
      return std::nullopt;
    case MemoryRemedyKind::checkpointing:
      return checkpointing_code(remedy, trace, job);
    case MemoryRemedyKind::shard_optimizer:
      return shard_optimizer_code(job);
    case MemoryRemedyKind::fuse_optimizer:
      return is_set_up_by_hand(job) ? "fused=True" : flag_for(job, Remedy::fuse_optimizer);
    case MemoryRemedyKind::expandable_segments:
      break;
  }
  return "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
}

std::string remedy_text(const MemoryRemedy& remedy, const MemoryTrace& trace, const JobSettings& job) {
  // A cache of keys and values would outlive the checkpoints, and grow again with each recomputation.
  const bool may_cache =
      remedy.kind == MemoryRemedyKind::checkpointing && trace.length && is_set_up_by_hand(job);
  return fmt::format(
      "{}{} The predicted peak{} is {}.",
      with_code(action_text(remedy, trace), remedy_code(remedy, trace, job)),
      may_cache ? " A Hugging Face model also needs `model.config.use_cache = False`." : "",
      remedy.kind == MemoryRemedyKind::micro_batch ? fmt::format(" with {}", *remedy.size) : "",
      bytes_text(remedy.peak));
}

}  // namespace ampscope::reports
