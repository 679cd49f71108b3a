// DistributedDataParallel's rule for putting gradients into buckets.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

/// A gradient, or a bucket of them.
struct Payload {
  double elements = 0;
  double bytes = 0;      ///< As they were sent.
  double own_bytes = 0;  ///< Before any cast, which is what a bucket's cap counts.
  /// When it is ready: the share of the work from the first gradient to the last that comes before.
  double ready = 1;
  StringId dtype = kNoString;
  int parameter = 0;
};

enum class BucketOrder {
  arrival,    ///< DDP rebuilds its buckets after the first step, in the order that gradients came.
  definition  ///< With `find_unused_parameters` it keeps the model's order, and launches the last first.
};

struct BucketRule {
  std::int64_t cap = 0;
  std::int64_t first_cap = 0;
  BucketOrder order = BucketOrder::arrival;
};

/// Takes gradients in the order of arrival, and gives buckets in the order of launch.
std::vector<Payload> fill_buckets(std::span<const Payload> gradients, BucketRule rule);

}  // namespace ampscope
