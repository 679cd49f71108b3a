#include "analyzers/cross_rank/attempts.hpp"

#include <algorithm>
#include <map>

#include "analyzers/cross_rank/launches.hpp"
#include "analyzers/cross_rank/ranks.hpp"

namespace ampscope {
namespace {

using Members = std::map<int, ReducedProcess*>;  // By rank.

std::vector<ReducedProcess*> recorded_ranks(std::vector<ReducedProcess>& processes) {
  std::vector<ReducedProcess*> all;
  for (ReducedProcess& each : processes) {
    const std::optional<Process>& process = each.rank.traced;
    if (process && process->shows.liveness && process->rank && process->rank_source != RankSource::order)
      all.push_back(&each);
  }
  std::multimap<int, Interval> named;
  for (const ReducedProcess* each : all) {
    if (names_its_rank(each)) named.emplace(*each->rank.traced->rank, life_of(each));
  }
  std::erase_if(all, [&named](ReducedProcess* each) {
    if (names_its_rank(each)) return false;
    const Interval life = life_of(each);
    const auto [first, end] = named.equal_range(*each->rank.traced->rank);
    const bool is_a_helper = std::any_of(first, end, [life](const auto& other) {
      return other.second.start <= life.end && life.start <= other.second.end;
    });
    const StopRecords& stop = each->rank.stop;
    if (is_a_helper || (!stop.stack && !stop.ending.signal && stop.ending.exit_code.value_or(0) == 0))
      return true;
    named.emplace(*each->rank.traced->rank, life);
    each->rank.traced->rank_source = RankSource::annotation;
    return false;
  });
  std::ranges::stable_sort(all, {}, [](const ReducedProcess* each) { return life_of(each).start; });
  return all;
}

/// An attempt ends where one of its ranks begins again in the same recording.
std::vector<Members> group_by_attempt(const std::vector<ReducedProcess*>& ranks) {
  std::vector<Members> attempts(1);
  const auto restart_count = [](const ReducedProcess* each) {
    const auto found = each->rank.environment.find("TORCHELASTIC_RESTART_COUNT");
    return found == each->rank.environment.end() ? "" : found->second;
  };
  for (ReducedProcess* each : ranks) {
    const Process& process = *each->rank.traced;
    const auto is_before = [&](const auto& member) {
      const Process& other = *member.second->rank.traced;
      return other.source == process.source && other.database == process.database &&
             life_of(member.second).end <= life_of(each).start;
    };
    const Members& current = attempts.back();
    const auto same_rank = current.find(*process.rank);
    if (same_rank != current.end() && !is_before(*same_rank)) return {};
    if (same_rank != current.end() || (!current.empty() && is_before(*current.begin()) &&
                                       restart_count(current.begin()->second) != restart_count(each)))
      attempts.emplace_back();
    attempts.back()[*process.rank] = each;
  }
  return attempts;
}

/// The attempts within one launch, as under `torchrun --max-restarts`.
Attempts split_restarts(std::vector<ReducedProcess> processes, QualityNotes& notes) {
  const std::vector<Members> grouped = group_by_attempt(recorded_ranks(processes));
  const auto failed = [](const Members& members) {
    return std::ranges::any_of(members, [](const auto& member) { return has_failed(member.second); });
  };
  // What came before a run that succeeded is another job.
  std::size_t first = grouped.empty() ? 0 : grouped.size() - 1;
  while (first > 0 && failed(grouped[first - 1])) --first;

  Attempts attempts;
  std::vector<bool> is_earlier(processes.size());
  for (std::size_t index = first; index + 1 < grouped.size(); ++index) {
    std::vector<Rank>& ranks = attempts.earlier.emplace_back();
    for (const auto& [number, process] : grouped[index]) {
      is_earlier[static_cast<std::size_t>(process - processes.data())] = true;
      ranks.emplace_back(std::move(process->rank)).number = {number};
      notes.add("earlier_runs_left_out");
    }
  }
  for (std::size_t index = 0; index < processes.size(); ++index) {
    if (!is_earlier[index]) attempts.last.push_back(std::move(processes[index]));
  }
  return attempts;
}

}  // namespace

Attempts split_attempts(std::vector<ReducedProcess> processes, QualityNotes& notes) {
  Attempts all;
  for (std::vector<ReducedProcess>& launch : split_launches(std::move(processes))) {
    if (!all.last.empty()) {
      // These notes would be about figures that only the last attempt gets.
      QualityNotes unused;
      all.earlier.push_back(join_sources(number_ranks(std::move(all.last), unused)));
      notes.add("earlier_runs_left_out", std::ssize(all.earlier.back()));
    }
    Attempts own = split_restarts(std::move(launch), notes);
    std::ranges::move(own.earlier, std::back_inserter(all.earlier));
    all.last = std::move(own.last);
  }
  return all;
}

}  // namespace ampscope
