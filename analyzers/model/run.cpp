#include "analyzers/model/run.hpp"

#include <algorithm>

#include "tracer/records/text.hpp"

namespace ampscope {

NamedTotal& NamedTotal::operator+=(NamedTotal more) {
  count += more.count;
  time = saturating_add(time, more.time);
  return *this;
}

std::span<const Rank> Run::traced_ranks() const {
  return {ranks.begin(),
          std::ranges::partition_point(ranks, [](const Rank& rank) { return rank.traced.has_value(); })};
}

const Rank* Run::find_traced(RankNumber number) const {
  const std::span<const Rank> traced = traced_ranks();
  const auto found = std::ranges::lower_bound(traced, number, {}, &Rank::number);
  return found != traced.end() && found->number == number ? &*found : nullptr;
}

std::optional<std::string> Run::variable(const std::string& name) const {
  for (const Rank& rank : ranks) {
    if (const auto found = rank.environment.find(name); found != rank.environment.end()) return found->second;
  }
  return std::nullopt;
}

std::optional<Match> Run::match_of(const Collective& collective) const {
  if (!collective.measured()) return std::nullopt;
  return collective.match ? matches[collective.match->get()] : lone_match(collective, world_size);
}

std::optional<Nanoseconds> Run::wait_in(const Collective& collective) const {
  return collective.match ? matches[collective.match->get()].wait_of(collective.time.length()) : std::nullopt;
}

std::optional<RankNumber> Run::peer_of(const Rank& rank, const Collective& collective) const {
  if (!is_point_to_point(collective.op)) return std::nullopt;
  auto group = groups.find(collective.group);
  if (collective.peer && group != groups.end() && group->second.parent &&
      groups.at(*group->second.parent).members_listed)
    group = groups.find(*group->second.parent);
  std::optional<int> peer;
  if (collective.peer && world_size && collective.ranks == world_size &&
      (group == groups.end() || !group->second.members_listed)) {
    peer = collective.peer;
  } else if (group != groups.end() && group->second.is_whole()) {
    const RankList& members = group->second.members;
    if (members.size() == 2) {
      peer = members.member(members.member(0) == rank.number.value ? 1 : 0);
    } else if (collective.peer) {
      peer = members.member(*collective.peer);
    }
  }
  return peer ? std::optional(RankNumber{*peer}) : std::nullopt;
}

std::map<std::int64_t, Nanoseconds> slowest_durations(std::span<const Rank> ranks, bool steady_only) {
  std::map<std::int64_t, Nanoseconds> slowest;
  for (const Rank& rank : ranks) {
    for (const Step& step : rank.steps) {
      if (step.cut_short || (steady_only && !step.steady)) continue;
      Nanoseconds& duration = slowest[step.number];
      duration = std::max(duration, step.time.length());
    }
  }
  return slowest;
}

}  // namespace ampscope
