// Prints every line of code that advice can hold, as a JSON object for each kind of job that gets it.
#include <iostream>

#include "reports/formats/json_writer.hpp"
#include "reports/wording/remedies.hpp"

namespace ampscope::reports {
namespace {

/// Nothing, and each enumerator.
template <typename Enum>
std::vector<std::optional<Enum>> choices() {
  std::vector<std::optional<Enum>> all{std::nullopt};
  for (const std::string_view name : kNames<Enum>) all.push_back(from_name<Enum>(name));
  return all;
}

void print_lines(const JobSettings& job) {
  const std::pair<const char*, Code> remedies[] = {
      {"bucket_size", bucket_size_code(job, 4 << 20)},
      {"bucket_size", bucket_size_code(job, 16 << 10)},
      {"bucket_size", bucket_size_code(job, 4 << 20, BucketOrder::definition)},
      {"narrow_gradients", narrow_gradients_code(job)},
      {"reduce_once", reduce_once_code(job)},
      {"more_chunks", more_chunks_code(job, 8)},
      {"balance_stages", balance_stages_code(job)},
      {"shard_by_layer", shard_by_layer_code(job)},
      {"overlap", overlap_code(job)},
      {"keep_gathered", keep_gathered_code(job)},
      {"pauses", flag_for(job, Remedy::save_less_often)},
      {"pauses", flag_for(job, Remedy::save_in_background)},
      {"pauses", flag_for(job, Remedy::evaluate_less_often)},
      {"pauses", flag_for(job, Remedy::collect_garbage_together)},
      {"memory", flag_for(job, Remedy::micro_batch)},
      {"memory", flag_for(job, Remedy::checkpoint_activations)},
      {"memory", flag_for(job, Remedy::shard_optimizer)},
      {"memory", flag_for(job, Remedy::fuse_optimizer)}};
  for (const auto& [remedy, code] : remedies) {
    if (!code) continue;
    JsonWriter(std::cout, JsonWriter::Layout::compact)
        .row({}, {{"remedy", remedy},
                  {"framework", job.framework},
                  {"sharding", job.sharding},
                  {"on_gpu", job.on_gpu},
                  {"schedule", job.schedule},
                  {"code", code}});
  }
}

}  // namespace
}  // namespace ampscope::reports

int main() {
  using namespace ampscope;
  using reports::choices;
  for (const std::string_view framework : kNames<Framework>) {
    for (const auto sharding : choices<Sharding>()) {
      // ampscope-trainer shards nothing.
      if (sharding && framework == name_of(Framework::trainer)) continue;
      for (const auto schedule : choices<Schedule>()) {
        for (const bool on_gpu : {false, true}) {
          reports::print_lines(
              {.framework = *from_name<Framework>(framework),
               .on_gpu = on_gpu,
               .reduction = sharding || schedule ? std::nullopt : std::optional(Reduction::ddp),
               .sharding = sharding,
               .schedule = schedule});
        }
      }
    }
  }
}
