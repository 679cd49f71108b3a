#include "analyzers/cross_rank/ranks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <tuple>

#include "analyzers/base/statistics.hpp"
#include "analyzers/cross_rank/launches.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope {
namespace {

using Claimants = std::vector<ReducedProcess*>;

Process& process_of(ReducedProcess& each) {
  return each.rank.traced ? *each.rank.traced : each.rank.logs.front().process;
}

bool has_steps(const Rank& rank) { return !rank.steps.empty() || !rank.updates.empty(); }

/// Launchers and data loaders are recorded too, and inherit a rank's environment.
bool may_be_a_rank(const ReducedProcess& each) {
  const Rank& rank = each.rank;
  const bool on_gpu = !rank.lanes.empty() && rank.lanes.front().device;
  return on_gpu || has_steps(rank) || !rank.collectives.empty() || !rank.traced ||
         (rank.traced->rank && rank.traced->rank_source <= RankSource::metadata);
}

Interval unix_span(const ReducedProcess* each) {
  const Interval span = each->rank.span.value_or(Interval{});
  return {span.start + each->rank.traced->clock_offset, span.end + each->rank.traced->clock_offset};
}

/// A process that saves checkpoints or serves inference has kernels and collectives as a rank does. So one
/// without steps is a rank only where the job lacks one, as when a rank hangs before its first step.
bool has_no_place(const ReducedProcess& each, const std::vector<ReducedProcess>& all) {
  if (!each.rank.traced || has_steps(each.rank) || !may_be_a_rank(each)) return false;
  const auto rank_of = [](const Process& process) {
    return process.rank_source != RankSource::order ? process.rank : std::nullopt;
  };
  const Interval own = life_of(&each);
  std::set<int> taken;
  std::optional<int> world_size;
  for (const ReducedProcess& other : all) {
    if (!other.rank.traced || !has_steps(other.rank)) continue;
    const Interval life = life_of(&other);
    const std::optional<int> rank = rank_of(*other.rank.traced);
    if (!rank || life.end <= own.start || own.end <= life.start) continue;
    taken.insert(*rank);
    world_size = std::max(world_size, other.rank.traced->world_size);
  }
  const Process& process = *each.rank.traced;
  return world_size && (std::ssize(taken) >= *world_size || taken.contains(rank_of(process).value_or(-1)) ||
                        process.world_size.value_or(*world_size) != *world_size);
}

/// The input that the user named.
const std::string& file_of(const Process& process) {
  return process.database.empty() ? process.source : process.database;
}

bool comes_before(const ReducedProcess* left, const ReducedProcess* right) {
  if (const int order = strverscmp(left->rank.process().source.c_str(), right->rank.process().source.c_str()))
    return order < 0;
  // One log may give several processes, in any order. The one that shows a stop speaks for its rank.
  const auto key = [](const Rank& rank) {
    const Process& process = rank.process();
    return std::tuple(
        std::string_view(file_of(process)), rank.lanes.empty() ? std::nullopt : rank.main_lane()->device,
        process.pid, process.state == ProcessState::finished, process.rank, std::string_view(process.format));
  };
  return key(left->rank) < key(right->rank);
}

/// Settles the processes that claim one rank, and returns those to leave out.
Claimants settle_claim(int number, Claimants claimants, QualityNotes& notes) {
  const auto trust = [](ReducedProcess* each) { return process_of(*each).rank_source; };
  const RankSource best = trust(std::ranges::min(claimants, {}, trust));
  std::erase_if(claimants, [&](ReducedProcess* each) {
    if (trust(each) != best) process_of(*each).rank.reset();
    return !process_of(*each).rank;
  });
  if (claimants.size() < 2) return {};

  const Process& first = process_of(*claimants.front());
  const Process& last = process_of(*claimants.back());
  const bool one_file = file_of(first) == file_of(last) && first.source == last.source;
  const bool side_by_side = unix_span(claimants.front()).start < unix_span(claimants.back()).end &&
                            unix_span(claimants.back()).start < unix_span(claimants.front()).end;
  if (one_file && !side_by_side) {
    // The job was restarted, or the command trained more than once.
    std::ranges::sort(claimants, {}, [](ReducedProcess* each) { return unix_span(each).start; });
    notes.add("earlier_runs_left_out", std::ssize(claimants) - 1);
    return {claimants.begin(), claimants.end() - 1};
  }
  if (!one_file && best != RankSource::environment) {
    throw InputError(fmt::format(
        "{} and {} both claim rank {} (by their {}). The inputs of one report are the ranks of one "
        "run: pass one file for each rank, or use `ampscope compare` for several runs.",
        file_of(first), file_of(last), number, best == RankSource::file_name ? "file names" : "contents"));
  }
  notes.add("rank_claimed_twice", std::ssize(claimants),
            fmt::format("processes claim one rank, such as {} in {} and {}, so they are numbered in order",
                        number, first.source, last.source));
  for (ReducedProcess* each : claimants) process_of(*each).rank.reset();
  return {};
}

void note_bystander(const ReducedProcess& each, QualityNotes& notes) {
  if (each.rank.span) notes.add("other_processes");
  QualityNotes own = each.notes;
  for (const NoteId normal : {NoteId("no_gpu_activity"), NoteId("no_steps"), NoteId("gpu_records_unflushed"),
                              NoteId("step_range_unmatched"), NoteId("window_not_applied")})
    own.remove(normal);
  notes.add(own);
}

void number_the_rest(const Claimants& processes, QualityNotes& notes) {
  std::set<int> taken;
  for (const ReducedProcess* each : processes) {
    if (each->rank.traced && each->rank.traced->rank) taken.insert(*each->rank.traced->rank);
  }
  int next_traced = 0;
  int next_log = 0;
  for (ReducedProcess* each : processes) {
    Process& process = process_of(*each);
    if (!process.rank) {
      while (taken.contains(next_traced)) ++next_traced;
      process.rank = each->rank.traced ? next_traced++ : next_log++;
      process.rank_source = RankSource::order;
    }
    each->rank.number = {*process.rank};
    if (each->rank.traced && process.rank_source == RankSource::file_name) notes.add("rank_from_file_name");
    if (each->rank.traced && process.rank_source == RankSource::order) notes.add("rank_from_order");
  }
}

}  // namespace

std::vector<ReducedProcess> without_helpers(std::vector<ReducedProcess> processes, QualityNotes& notes) {
  std::vector<bool> is_helper;
  is_helper.reserve(processes.size());
  for (const ReducedProcess& each : processes) is_helper.push_back(has_no_place(each, processes));
  std::vector<ReducedProcess> kept;
  for (std::size_t index = 0; index < processes.size(); ++index) {
    if (is_helper[index]) {
      note_bystander(processes[index], notes);
    } else {
      kept.push_back(std::move(processes[index]));
    }
  }
  return kept;
}

std::vector<ReducedProcess> number_ranks(std::vector<ReducedProcess> processes, QualityNotes& notes) {
  Claimants kept;
  for (ReducedProcess& each : processes) kept.push_back(&each);
  std::ranges::stable_sort(kept, comes_before);

  const bool some_train = std::ranges::any_of(processes, may_be_a_rank);
  std::set<const ReducedProcess*> unwanted;
  std::map<int, Claimants> claims;
  for (ReducedProcess* each : kept) {
    Process& process = process_of(*each);
    if (process.rank_source == RankSource::order) process.rank.reset();
    if (some_train && !may_be_a_rank(*each)) {
      unwanted.insert(each);
      note_bystander(*each, notes);
    } else if (each->rank.traced && process.rank) {
      claims[*process.rank].push_back(each);
    }
  }
  for (auto& [number, claimants] : claims) {
    for (const ReducedProcess* earlier : settle_claim(number, std::move(claimants), notes))
      unwanted.insert(earlier);
  }
  std::erase_if(kept, [&](const ReducedProcess* each) { return unwanted.contains(each); });
  number_the_rest(kept, notes);
  std::ranges::stable_sort(
      kept, {}, [](const ReducedProcess* each) { return std::pair(!each->rank.traced, each->rank.number); });

  std::vector<ReducedProcess> numbered;
  numbered.reserve(kept.size());
  for (ReducedProcess* each : kept) {
    notes.add(each->notes);
    numbered.push_back(std::move(*each));
  }
  return numbered;
}

std::vector<Rank> join_sources(std::vector<ReducedProcess> numbered) {
  std::vector<Rank> ranks;
  std::map<RankNumber, RankIndex> places;
  for (ReducedProcess& each : numbered) {
    const auto [place, is_new] = places.try_emplace(each.rank.number, ranks.size());
    if (is_new) {
      ranks.push_back(std::move(each.rank));
      continue;
    }
    Rank& rank = ranks[place->second.get()];
    rank.logs.push_back(std::move(each.rank.logs.front()));
    rank.config.merge(each.rank.config);
    rank.environment.merge(each.rank.environment);
  }
  return ranks;
}

std::optional<int> world_size_of(const std::vector<Rank>& ranks, QualityNotes& notes) {
  std::optional<int> size;
  std::int64_t traced = 0;
  for (const Rank& rank : ranks) {
    traced += rank.traced ? 1 : 0;
    if (rank.traced) size = std::max(size, rank.traced->world_size);
    for (const Log& log : rank.logs) size = std::max(size, log.process.world_size);
  }
  if (!(size > 0)) return std::nullopt;
  if (traced > 0) {
    notes.add("ranks_missing", *size - traced,
              fmt::format("some of the {} ranks are not among the inputs, so waiting for them counts as "
                          "transfer time, and bandwidth is a lower bound",
                          *size));
  }
  return size;
}

}  // namespace ampscope
