#include "cli/output/thinning.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

namespace ampscope::cli {

std::size_t block_to_remove(std::span<const DetailBlock> blocks, std::int64_t now) {
  std::vector<std::pair<int, double>> worths;
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    const bool is_first = index == 0;
    const bool is_last = index + 1 == blocks.size();
    // What a fault has changed shows only against the window before it.
    const bool is_before_fault = !is_last && blocks[index + 1].is_near_fault;
    const int rank = is_last ? 3 : blocks[index].is_near_fault ? 2 : is_first || is_before_fault ? 1 : 0;
    const std::int64_t gap =
        (is_last ? now : blocks[index + 1].position) - (is_first ? 0 : blocks[index - 1].position);
    worths.emplace_back(rank,
                        static_cast<double>(gap) / static_cast<double>(now - blocks[index].position + 1));
  }
  return static_cast<std::size_t>(std::ranges::min_element(worths) - worths.begin());
}

}  // namespace ampscope::cli
