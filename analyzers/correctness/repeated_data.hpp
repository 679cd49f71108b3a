// Whether data-parallel ranks get different data, and each epoch a new order.
#pragma once

#include <optional>
#include <vector>

#include "analyzers/measure/layout.hpp"
#include "analyzers/model/cause.hpp"

namespace ampscope {

struct RepeatedData {
  Cause cause = Cause::same_batches;
  std::vector<RankNumber> ranks;  ///< Those that repeat each other's work.
  double share = 0;               ///< Of the samples, those that another rank has too.
  std::int64_t step = 0;          ///< Where the repeating is first seen.
  std::int64_t steps = 0;         ///< That show it. Of `same_order`, the length of an epoch.
  bool by_sampler = false;        ///< It follows from DistributedSampler's settings, and not from digests.
};

struct DataCheck {
  std::int64_t ranks_compared = 0;  ///< That should each have data of their own.
  bool has_digests = false;
  std::vector<RepeatedData> repeats;
};

DataCheck check_data(const Run& run, const Layout& layout);

}  // namespace ampscope
