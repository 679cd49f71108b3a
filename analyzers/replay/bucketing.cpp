#include "analyzers/replay/bucketing.hpp"

#include <algorithm>
#include <map>

namespace ampscope {

std::vector<Payload> fill_buckets(std::span<const Payload> gradients, BucketRule rule) {
  std::vector<Payload> ordered(gradients.begin(), gradients.end());
  if (rule.order == BucketOrder::definition) std::ranges::stable_sort(ordered, {}, &Payload::parameter);

  // Each dtype fills buckets of its own, and has its own first one.
  struct Filling {
    std::optional<Payload> bucket;
    bool first = true;
  };
  std::map<StringId, Filling> fillings;
  std::vector<Payload> buckets;
  for (const Payload& gradient : ordered) {
    auto& [bucket, first] = fillings[gradient.dtype];
    if (bucket) {
      bucket->elements += gradient.elements;
      bucket->bytes += gradient.bytes;
      bucket->own_bytes += gradient.own_bytes;
      bucket->ready = std::max(bucket->ready, gradient.ready);
    } else {
      bucket = gradient;
    }
    if (bucket->own_bytes < static_cast<double>(first ? rule.first_cap : rule.cap)) continue;
    buckets.push_back(*bucket);
    bucket.reset();
    first = false;
  }
  const auto closed = std::ssize(buckets);
  for (const auto& [dtype, filling] : fillings) {
    if (filling.bucket) buckets.push_back(*filling.bucket);
  }

  if (rule.order == BucketOrder::definition) {
    std::ranges::stable_sort(buckets, std::greater(), &Payload::parameter);
  } else {
    std::ranges::stable_sort(buckets.begin() + closed, buckets.end(), {}, &Payload::ready);
  }
  // All ranks must launch in one order, so a bucket waits for those before it.
  for (std::size_t index = 1; index < buckets.size(); ++index)
    buckets[index].ready = std::max(buckets[index].ready, buckets[index - 1].ready);
  return buckets;
}

}  // namespace ampscope
