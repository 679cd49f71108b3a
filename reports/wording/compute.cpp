#include <fmt/format.h>

#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {

Wording word_details(const SlowModule& module, const Subject& /*subject*/) {
  return {
      fmt::format("{} takes {} per step, compared with {} for the same module in {}.", module.path,
                  duration_text(module.time), duration_text(module.usual),
                  module.peers == 1 ? "the other block" : "the other blocks"),
      module.same_shapes
          ? "Its weights and inputs have the same shapes as theirs, so look for what is different about it: "
            "another implementation or dtype, a longer attention window, a hook, or activation checkpointing."
          : "Its weights or inputs have different shapes from theirs, so check whether the extra time is "
            "intended."};
}

Wording word_details(const Fp32Matmul& wide, const Subject& subject) {
  const bool is_mixed = subject.job.dtype <= FloatType::bf16 && subject.job.dtype;
  return {fmt::format("Matrix multiplications in full precision take {} of each step. The {} runs them "
                      "several times faster in lower precision.",
                      percent_text(wide.share_of_step), wide.device),
          fmt::format(
              "{}{}. This changes the numerics, so compare the loss before and after.",
              is_mixed
                  ? "Find the layers that run outside autocast, and move them inside it unless they need fp32"
                  : "Train in mixed precision",
              wide.has_tf32 ? ", or allow TF32: `torch.set_float32_matmul_precision(\"high\")`" : "")};
}

}  // namespace ampscope::reports
