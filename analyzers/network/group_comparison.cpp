#include "analyzers/network/group_comparison.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "analyzers/base/quantiles.hpp"
#include "analyzers/base/statistics.hpp"
#include "analyzers/measure/bandwidth.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

/// Hosts, or the ranks of a job on one host.
using Ends = std::set<std::string>;

/// A group, with its totals over the kinds of message that others send too.
struct Compared {
  GroupRole role = GroupRole::other;
  std::vector<RankNumber> ranks;
  Ends ends;
  double count = 0;
  double bus_bytes = 0;
  double best_time = 0;
  double time = 0;
  double usual_time = 0;
};

std::string end_of(const Rank& rank, bool on_one_host) {
  return on_one_host ? std::to_string(rank.number.value) : rank.traced->host;
}

std::map<StringId, Compared> whole_groups(const Run& run, const Layout& layout, bool on_one_host) {
  std::map<StringId, Compared> groups;
  for (const GroupResult& group : layout.groups) {
    if (group.size != group.ranks.size() || group.ranks.size() < 2 ||
        group.ranks.size() >= std::ssize(run.traced_ranks()))
      continue;
    Compared compared{.role = group.role};
    for (const int number : group.ranks.all()) {
      const Rank* rank = run.find_traced({number});
      if (rank == nullptr) break;
      compared.ranks.push_back(rank->number);
      compared.ends.insert(end_of(*rank, on_one_host));
    }
    if (std::ssize(compared.ranks) == group.size) groups[run.strings->find(group.name)] = std::move(compared);
  }
  return groups;
}

/// A match's transfer time begins when its last rank arrives, so a late rank does not lengthen it.
void add_up(const Run& run, std::map<StringId, Compared>& groups) {
  using Work = std::tuple<GroupRole, CollectiveOp, std::int64_t, int, std::size_t>;
  std::map<Work, std::map<StringId, Quantiles>> transfers;
  for (const Match& match : run.matches) {
    const auto group = groups.find(match.group);
    // An all-to-all's size does not say how much crosses each link.
    if (group == groups.end() || !match.complete || match.shares_kernel || !(match.transfer > 0) ||
        !synchronises_ranks(match.op) || match.op == CollectiveOp::alltoall ||
        !(match.bytes >= kRateBoundMessage.on(run.job.on_gpu)))
      continue;
    const Compared& own = group->second;
    transfers[{own.role, match.op, *match.bytes, static_cast<int>(own.ranks.size()), own.ends.size()}]
             [match.group]
                 .add(static_cast<double>(*match.transfer));
  }
  for (auto& [work, by_group] : transfers) {
    std::erase_if(by_group,
                  [](const auto& each) { return std::cmp_less(each.second.count(), kFewestTimes); });
    const auto& [role, op, bytes, ranks, ends] = work;
    const std::optional<double> factor = bus_factor(op, ranks);
    if (by_group.size() < 2 || !factor) continue;
    std::vector<double> medians;
    for (const auto& [name, times] : by_group) medians.push_back(*times.at(0.5));
    const double usual = *lower_median(medians);
    for (const auto& [name, times] : by_group) {
      Compared& group = groups[name];
      const auto count = static_cast<double>(times.count());
      group.count += count;
      group.bus_bytes += count * *factor * static_cast<double>(bytes);
      group.best_time += count * *times.at(0.1);
      group.time += count * *times.at(0.5);
      group.usual_time += count * usual;
    }
  }
}

/// The ends that may hold the fault, and whether that makes it a host or a pair.
std::pair<Ends, Cause> locate(const std::set<Ends>& slow, const Ends& cleared) {
  Ends shared = *slow.begin();
  Ends all;
  for (const Ends& ends : slow) {
    std::erase_if(shared, [&ends](const std::string& end) { return !ends.contains(end); });
    all.insert(ends.begin(), ends.end());
  }
  if (all.size() <= 2) return {all, all.size() == 1 ? Cause::host : Cause::pair};
  Ends suspects = shared;
  std::erase_if(suspects, [&cleared](const std::string& end) { return cleared.contains(end); });
  if (suspects.size() == 1 && slow.size() > 1) return {suspects, Cause::host};
  // A fast group clears a host, but not the path between two of them.
  return {shared.size() > 1 ? shared : all, Cause::unknown};
}

}  // namespace

GroupComparison compare_groups(const Run& run, const Layout& layout) {
  const std::span<const Rank> ranks = run.traced_ranks();
  GroupComparison result{.on_one_host = std::ranges::all_of(ranks, [&](const Rank& each) {
                           return each.traced->host == ranks.front().traced->host;
                         })};
  std::map<StringId, Compared> groups = whole_groups(run, layout, result.on_one_host);
  if (groups.size() < 2) return result;
  add_up(run, groups);

  const double limit = kSlowGroup.on(run.job.on_gpu);
  std::vector<const Compared*> slow;
  Ends cleared;
  for (const auto& [name, group] : groups) {
    if (group.count == 0) continue;
    ++result.compared;
    const double delay = (group.best_time - group.usual_time) / group.count;
    if (group.best_time >= limit * group.usual_time &&
        delay >= static_cast<double>(kSlowGroupDelay.on(run.job.on_gpu))) {
      slow.push_back(&group);
    } else if (group.ends.size() > 1 && group.time < std::sqrt(limit) * group.usual_time) {
      cleared.insert(group.ends.begin(), group.ends.end());
    }
  }
  if (slow.empty()) return result;
  std::ranges::stable_sort(slow, std::greater(),
                           [](const Compared* each) { return each->time / each->usual_time; });

  std::set<Ends> slow_ends;
  for (const Compared* group : slow) slow_ends.insert(group->ends);
  const auto [suspects, cause] = locate(slow_ends, cleared);
  result.is_within_hosts = std::ranges::all_of(slow_ends, [](const Ends& ends) { return ends.size() == 1; });
  result.cause = result.is_within_hosts ? Cause::host : cause;
  std::set<RankNumber> named;
  std::set<std::string> hosts;
  for (const Compared* group : slow) {
    result.slow.push_back({group->ranks, group->bus_bytes * 1e9 / group->time,
                           group->bus_bytes * 1e9 / group->usual_time,
                           std::llround(group->time - group->usual_time)});
    for (const RankNumber number : group->ranks) {
      const Rank& rank = *run.find_traced(number);
      if (!suspects.contains(end_of(rank, result.on_one_host))) continue;
      named.insert(number);
      if (!rank.traced->host.empty()) hosts.insert(rank.traced->host);
    }
  }
  result.ranks.assign(named.begin(), named.end());
  result.hosts.assign(hosts.begin(), hosts.end());
  return result;
}

}  // namespace ampscope
