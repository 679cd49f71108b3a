#include "analyzers/model/group_role.hpp"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "tracer/records/text.hpp"

namespace ampscope {

std::optional<GroupRole> described_role(std::string_view description) {
  const std::string words = '_' + lower_case(description) + '_';
  const auto has = [&words](std::initializer_list<const char*> wanted) {
    return std::ranges::any_of(
        wanted, [&](const char* word) { return contains(words, '_' + std::string(word) + '_'); });
  };
  using enum GroupRole;
  // These span several dimensions, and carry norms, flags and the experts' counts.
  if (has({"and", "embedding", "world", "loss"})) return std::nullopt;
  // The order matters: EXPERT_DATA_PARALLEL_GROUP and DATA_PARALLEL_GROUP_WITH_CP both reduce gradients.
  if (has({"data", "dp", "ddp", "fsdp", "efsdp", "hsdp", "replicate", "shard"})) return data;
  if (has({"tensor", "tp", "etp"})) return tensor;
  if (has({"context", "cp", "sequence", "sp"})) return context;
  if (has({"expert", "experts", "ep"})) return expert;
  if (has({"pipeline", "pipe", "pp"})) return pipeline;
  return std::nullopt;
}

}  // namespace ampscope
