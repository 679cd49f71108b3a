#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <ampscope/annotations.hpp>
#include <cstdio>

#include "instrumented_trainer/distributed/cluster.hpp"

namespace ampscope::trainer {

/// Compares the bits of the weights across ranks, annotates the result, and returns whether all agree.
inline bool weights_agree(const std::vector<at::Tensor>& weights, Group& group, std::int64_t step) {
  const auto integers = weights.front().options().dtype(at::kLong);
  at::Tensor sum = at::zeros({}, integers);
  for (const at::Tensor& weight : weights) {
    // Modulo 2^64, with an odd factor for each position: a change of any one value changes the sum.
    const at::Tensor bits = weight.reshape(-1).view(weight.element_size() == 2 ? at::kShort : at::kInt);
    sum = sum.mul(0x100000001b3).add(at::arange(1, 2 * bits.numel(), 2, integers).mul_(bits).sum());
  }
  // The largest sum, and the complement of the smallest.
  const at::Tensor extremes = at::stack({sum, sum.bitwise_not()});
  group.allreduce(extremes, Combine::max, std::nullopt)(Waiter::training);
  const bool agrees = extremes[0].equal(extremes[1].bitwise_not());

  char hex[17];
  std::snprintf(hex, sizeof hex, "%016lx", static_cast<std::uint64_t>(sum.item<std::int64_t>()));
  annotate::mark(
      annotate::Message("checksum").field("step", step).field("value", hex).field("agrees", agrees));
  return agrees;
}

}  // namespace ampscope::trainer
