#include "analyzers/correctness/rank_sets.hpp"

#include <algorithm>

#include "analyzers/base/disjoint_sets.hpp"

namespace ampscope {

std::vector<std::size_t> sets_joined_by(const Run& run, const Layout& layout,
                                        std::initializer_list<GroupRole> roles) {
  const auto ranks = run.traced_ranks();
  DisjointSets sets(ranks.size());
  for (const GroupResult& group : layout.groups) {
    if (std::ranges::count(roles, group.role) == 0) continue;
    std::optional<std::size_t> first;
    for (std::size_t place = 0; place < ranks.size(); ++place) {
      if (!group.ranks.position_of(ranks[place].number.value)) continue;
      first = first.value_or(place);
      sets.join(*first, place);
    }
  }
  std::vector<std::size_t> firsts(ranks.size());
  for (std::size_t place = 0; place < ranks.size(); ++place) firsts[place] = sets.first_of(place);
  return firsts;
}

bool is_model_parallel(const Layout& layout) {
  return std::ranges::any_of(layout.dimensions, [](const Dimension& each) {
    return each.role != GroupRole::data && each.role != GroupRole::sharded;
  });
}

bool is_data_parallel(const Layout& layout) {
  return layout.size_of(GroupRole::data) > 1 || layout.size_of(GroupRole::sharded) > 1;
}

}  // namespace ampscope
