#include "tracer/import/kineto/profiler_groups.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

/// PyTorch cuts a list of over 30 to "[0, 1, ...]", and in later releases to "[0, 1, ..., 63]".
struct PrintedList {
  RankList front;
  bool is_cut = false;
  std::optional<int> last;
};

std::optional<PrintedList> read_printed_list(std::string_view text) {
  constexpr std::string_view kBetween = "[],\" \t\r\n";
  PrintedList list;
  for (std::size_t at = 0; (at = text.find_first_not_of(kBetween, at)) != std::string_view::npos;) {
    const std::string_view word = text.substr(at, text.find_first_of(kBetween, at) - at);
    at += word.size();
    // A tool that has rewritten the trace may have made 3 into 3.0.
    const std::optional<int> rank =
        parse_number<int>(word.ends_with(".0") ? word.substr(0, word.size() - 2) : word);
    if (word == "...") {
      list.is_cut = true;
    } else if (!rank || *rank < 0 || *rank >= RankList::kMostRanks ||
               list.front.size() == RankList::kMostRanks) {
      return std::nullopt;
    } else if (list.is_cut) {
      list.last = rank;
    } else {
      list.front.append(*rank);
    }
  }
  return list;
}

/// PyTorch gives a stride only for a group whose ranks are evenly spaced, and none for a group of one.
std::optional<RankList> strided_members(const GroupDescription& group) {
  const auto is_rank = [](std::int64_t number) { return number >= 0 && number < RankList::kMostRanks; };
  const std::int64_t start = group.start.value_or(-1);
  const std::int64_t steps = group.size > 0 ? group.size.value_or(0) - 1 : -1;
  const std::int64_t stride = steps == 0 ? 1 : group.stride.value_or(-1);
  if (!is_rank(start) || !is_rank(steps) || !is_rank(stride)) return std::nullopt;
  return RankList::parse(fmt::format("{}-{}/{}", start, start + steps * stride, stride));
}

bool agrees(const RankList& members, const PrintedList& printed) {
  for (int position = 0; position < printed.front.size(); ++position) {
    if (members.member(position) != printed.front.member(position)) return false;
  }
  return !printed.last || members.member(members.size() - 1) == printed.last;
}

}  // namespace

std::optional<RankList> members_of(const GroupDescription& group) {
  const std::optional<PrintedList> printed = read_printed_list(group.ranks);
  if (!printed) return std::nullopt;
  if (!printed->is_cut && !printed->front.empty()) return printed->front;
  const std::optional<RankList> strided = strided_members(group);
  return strided && agrees(*strided, *printed) ? strided : std::nullopt;
}

void ProfilerGroups::add(const GroupDescription& group) {
  if (group.name.empty()) return;
  auto entry = groups_.find(group.name);
  if (entry == groups_.end()) entry = groups_.emplace(group.name, Known{}).first;
  Known& known = entry->second;
  // That is PyTorch's word for none.
  if (known.description.empty() && group.description != "undefined") known.description = group.description;
  if (!known.members) known.members = members_of(group);
}

std::optional<int> ProfilerGroups::position_of(std::int64_t rank, std::string_view group) const {
  const auto entry = groups_.find(group);
  if (entry == groups_.end() || rank < 0 || rank >= RankList::kMostRanks) return std::nullopt;
  const std::optional<RankList>& members = entry->second.members;
  return members ? members->position_of(static_cast<int>(rank)) : std::nullopt;
}

std::optional<ProfilerGroups::Choice> ProfilerGroups::choose(
    std::optional<int> size, const std::vector<std::string_view>& words) const {
  struct Candidate {
    std::string_view name;
    std::string description;
    const RankList* members = nullptr;
  };
  std::vector<Candidate> candidates;
  for (const auto& [name, known] : groups_) {
    if (!known.members) return std::nullopt;
    if (size ? known.members->size() == size : known.members->size() > 1)
      candidates.push_back({name, '_' + lower_case(known.description) + '_', &*known.members});
  }
  const auto the_only = [](const std::vector<Candidate>& some, bool is_guess) -> std::optional<Choice> {
    const auto differs = [&](const Candidate& each) { return *each.members != *some.front().members; };
    if (some.empty() || std::ranges::any_of(some, differs)) return std::nullopt;
    return Choice{some.front().name, some.front().members->size(), is_guess};
  };
  if (const auto choice = the_only(candidates, false)) return choice;
  for (const std::string_view word : words) {
    std::vector<Candidate> described = candidates;
    std::erase_if(described, [&](const Candidate& each) {
      return !contains(each.description, fmt::format("_{}_", word));
    });
    if (const auto choice = the_only(described, true)) return choice;
  }
  return std::nullopt;
}

void ProfilerGroups::send_to(ProcessWriter& writer) const {
  for (const auto& [name, known] : groups_)
    writer.add(Group{name, known.description, known.members ? known.members->text() : ""});
}

}  // namespace ampscope::import
