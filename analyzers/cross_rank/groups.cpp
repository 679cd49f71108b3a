#include "analyzers/cross_rank/groups.hpp"

#include <algorithm>

namespace ampscope {

std::map<StringId, ProcessGroup> find_groups(const std::vector<ReducedProcess>& numbered,
                                             StringPool& strings) {
  std::map<StringId, ProcessGroup> groups;
  for (const ReducedProcess& process : numbered) {
    for (const Group& told : process.groups) {
      ProcessGroup& group = groups[strings.intern(told.name)];
      if (group.description.empty()) group.description = told.description;
      if (group.members_listed) continue;
      if (auto members = RankList::parse(told.members); members && !members->empty()) {
        group.members = std::move(*members);
        group.members_listed = true;
        group.size = group.members.size();
      }
    }
  }
  for (const ReducedProcess& process : numbered) {
    for (const auto& [name, size] : process.groups_used) {
      ProcessGroup& group = groups[name];
      if (group.members_listed) continue;
      group.size = std::max(group.size, size);
      const int rank = process.rank.number.value;
      if (rank >= 0 && rank < RankList::kMostRanks) group.members.append(rank);
    }
  }
  // A queue of messages is named "GROUP:from:to:tag".
  std::map<StringId, ProcessGroup> parents;
  for (auto& [name, group] : groups) {
    const std::string_view text = strings[name];
    const std::size_t colon = text.find(':');
    if (std::ranges::count(text, ':') != 3 || colon == 0 || group.size != 2) continue;
    group.parent = strings.intern(text.substr(0, colon));
    parents[*group.parent];
  }
  groups.merge(parents);
  groups.erase(kNoString);
  return groups;
}

}  // namespace ampscope
