#include "analyzers/model/rank.hpp"

#include <algorithm>

#include "tracer/records/text.hpp"

namespace ampscope {

Split& Split::operator+=(const Split& more) {
  compute += more.compute;
  exposed_comm += more.exposed_comm;
  exposed_copy += more.exposed_copy;
  idle += more.idle;
  overlapped += more.overlapped;
  return *this;
}

void CollectiveSum::add(std::int64_t more_count, std::optional<std::int64_t> more_bytes) {
  count = saturating_add(count, more_count);
  bytes = bytes && more_bytes ? std::optional(saturating_add(*bytes, *more_bytes)) : std::nullopt;
}

const Lane* main_lane_of(const std::vector<Lane>& lanes) {
  if (lanes.empty()) return nullptr;
  return &*std::ranges::max_element(lanes, {}, [](const Lane& lane) { return lane.total.compute; });
}

std::optional<Split> Rank::split_of(std::size_t step) const {
  const Lane* lane = main_lane();
  return lane != nullptr ? lane->steps[step] : std::nullopt;
}

const Step* Rank::find_step(std::int64_t step_number) const {
  const auto found = std::ranges::lower_bound(steps, step_number, {}, &Step::number);
  return found != steps.end() && found->number == step_number ? &*found : nullptr;
}

}  // namespace ampscope
