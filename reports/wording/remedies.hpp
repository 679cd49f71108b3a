// The code that advice prints, in the terms of the job's own framework. Each function gives nothing where
// that framework is unknown, or has no such setting. tests/jobs/parallel runs every line of it in a real job,
// and tests/jobs/frameworks gives the flags of Megatron and torchtitan to their own parsers.
#pragma once

#include <optional>
#include <string>

#include "analyzers/model/job_settings.hpp"
#include "analyzers/replay/bucketing.hpp"

namespace ampscope::reports {

using Code = std::optional<std::string>;

/// "Do this: `code`." or, with no code, "Do this."
std::string with_code(std::string_view sentence, const Code& code);

Code bucket_size_code(const JobSettings& job, std::int64_t bytes, BucketOrder order = BucketOrder::arrival);
/// Always bf16, which has the range of fp32. One large gradient overflows fp16.
Code narrow_gradients_code(const JobSettings& job);
Code reduce_once_code(const JobSettings& job);
Code more_chunks_code(const JobSettings& job, int chunks);
Code balance_stages_code(const JobSettings& job);

/// Remedies that are one flag or argument of a framework's.
enum class Remedy {
  save_less_often,
  save_in_background,
  evaluate_less_often,
  collect_garbage_together,
  overlap,
  keep_gathered,
  narrow_gradients,
  smaller_chunks,
  balance_stages,
  bucket_size,
  micro_batch,
  checkpoint_activations,
  shard_optimizer,
  fuse_optimizer,
};
Code flag_for(const JobSettings& job, Remedy remedy);

// For FSDP and ZeRO.
Code shard_by_layer_code(const JobSettings& job);
Code overlap_code(const JobSettings& job);
Code keep_gathered_code(const JobSettings& job);

}  // namespace ampscope::reports
