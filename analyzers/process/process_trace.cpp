#include "analyzers/process/process_trace.hpp"

#include <algorithm>

namespace ampscope {

void RoleRanges::sort() {
  for (auto& [role, ranges] : ranges_)
    std::ranges::sort(ranges, {},
                      [](const RoleRange& each) { return std::pair(each.time.start, -each.time.end); });
}

const std::vector<RoleRange>& RoleRanges::operator[](RangeRole role) const {
  static const std::vector<RoleRange> kNone;
  const auto found = ranges_.find(role);
  return found == ranges_.end() ? kNone : found->second;
}

}  // namespace ampscope
