#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {

Wording word_details(const SlowModule& module, const Subject& /*subject*/) {
  return {fmt::format("{} takes {} a step, against {} for {} at its place in the model.", module.path,
                      duration_text(module.time), duration_text(module.usual),
                      module.peers == 1 ? "the other module" : "the other modules"),
          module.same_shapes
              ? "Its weights and inputs have the same shapes as theirs. Look at what only it does: another "
                "implementation or type, a longer window of attention, a hook, recomputation."
              : "Its weights or inputs differ in shape from theirs, so this may be by design."};
}

Wording word_details(const Fp32Matmul& wide, const Subject& subject) {
  const bool is_mixed = subject.job.dtype <= FloatType::bf16 && subject.job.dtype;
  return {fmt::format("Matrix products in full precision take {} of a step. The {} is several times faster "
                      "in narrower types.",
                      percent_text(wide.share_of_step), wide.device),
          fmt::format(
              "{}{}. That changes the numbers, so compare the loss.",
              is_mixed ? "Find the layers that run outside autocast, and unless they need fp32, bring them in"
                       : "Train in mixed precision",
              wide.has_tf32 ? ", or allow TF32: `torch.set_float32_matmul_precision(\"high\")`" : "")};
}

Wording word_details(const MemoryGrowth& growth, const Subject& subject) {
  const Finding& finding = subject.finding;
  Wording wording{
      fmt::format("{} of rank {} grows steadily, by {} a step: from {} to {}.",
                  subject.job.on_gpu ? "The GPU memory" : "The memory", finding.rank->value,
                  bytes_text(growth.bytes_per_step), bytes_text(growth.first), bytes_text(growth.last)),
      "Look for tensors that are kept from step to step, such as a loss that is summed or logged without "
      "`.detach()`. Unless it is a cache with a limit, the job will run out of memory."};
  if (finding.ranks.size() > 1) wording.message += fmt::format(" It grows on {}.", ranks_text(finding.ranks));
  return wording;
}

}  // namespace ampscope::reports
