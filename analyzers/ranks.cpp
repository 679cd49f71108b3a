#include "analyzers/ranks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>

#include "analyzers/statistics.hpp"
#include "tracer/records/sink.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// Launchers and data loaders are recorded too, and inherit a rank's environment.
bool trains(const Rank& rank) {
  const bool on_gpu = !rank.lanes.empty() && rank.lanes.front().device;
  return on_gpu || !rank.steps.empty() || !rank.collectives.empty() || !rank.updates.empty() ||
         !rank.is_traced() || (rank.process.rank && rank.process.rank_source <= RankSource::metadata);
}

Interval unix_span(const Rank& rank) {
  const Interval span = rank.span.value_or(Interval{});
  return {span.start + rank.process.clock_offset, span.end + rank.process.clock_offset};
}

/// The input that the user named.
const std::string& file_of(const Rank& rank) {
  return rank.process.database.empty() ? rank.process.source : rank.process.database;
}

bool comes_before(const Rank& left, const Rank& right) {
  if (const int order = strverscmp(left.process.source.c_str(), right.process.source.c_str()))
    return order < 0;
  const auto key = [](const Rank& rank) {
    return std::tuple(file_of(rank), rank.lanes.empty() ? std::nullopt : rank.main_lane()->device,
                      rank.process.pid);
  };
  return key(left) < key(right);
}

/// Settles the processes that claim one rank, and returns those to leave out.
std::vector<const Rank*> settle_claim(int number, std::vector<Rank*>& claimants, Run& run) {
  const RankSource best = (*std::ranges::min_element(claimants, {}, [](Rank* each) {
                            return each->process.rank_source;
                          }))->process.rank_source;
  std::erase_if(claimants, [best](Rank* each) {
    if (each->process.rank_source != best) each->process.rank.reset();
    return !each->process.rank;
  });
  if (claimants.size() < 2) return {};

  const Rank& first = *claimants.front();
  const Rank& last = *claimants.back();
  const bool one_file = file_of(first) == file_of(last) && first.process.source == last.process.source;
  const bool side_by_side =
      unix_span(first).start < unix_span(last).end && unix_span(last).start < unix_span(first).end;
  if (one_file && !side_by_side) {
    // The job was restarted, or the command trained more than once.
    std::ranges::sort(claimants, {}, [](Rank* each) { return unix_span(*each).start; });
    run.notes.add("earlier_runs_left_out", std::ssize(claimants) - 1,
                  "processes had the rank of a later one in the same recording; the report covers only the "
                  "last of each rank");
    return {claimants.begin(), claimants.end() - 1};
  }
  if (!one_file && best != RankSource::environment) {
    throw InputError(fmt::format(
        "{} and {} both claim rank {} (by their {}). The inputs of one report are the ranks of one "
        "run: pass one file for each rank, or use `ampscope compare` for several runs.",
        file_of(first), file_of(last), number, best == RankSource::file_name ? "file names" : "contents"));
  }
  run.notes.add(
      "rank_claimed_twice", std::ssize(claimants),
      fmt::format("processes claim one rank, such as {} in {} and {}, so they are numbered in order", number,
                  first.process.source, last.process.source));
  for (Rank* each : claimants) each->process.rank.reset();
  return {};
}

void leave_out(Run& run, const std::set<const Rank*>& unwanted) {
  std::vector<Rank> kept;
  for (Rank& rank : run.ranks) {
    if (!unwanted.contains(&rank)) kept.push_back(std::move(rank));
  }
  run.ranks = std::move(kept);
}

void number_the_rest(Run& run) {
  std::set<int> taken;
  for (const Rank& rank : run.ranks) {
    if (rank.is_traced() && rank.process.rank) taken.insert(*rank.process.rank);
  }
  int next_traced = 0;
  int next_log = 0;
  for (Rank& rank : run.ranks) {
    if (!rank.process.rank) {
      while (taken.contains(next_traced)) ++next_traced;
      rank.process.rank = rank.is_traced() ? next_traced++ : next_log++;
      rank.process.rank_source = RankSource::order;
    }
    rank.rank = *rank.process.rank;
    if (!rank.is_traced()) continue;
    if (rank.process.rank_source == RankSource::file_name) {
      run.notes.add("rank_from_file_name", 1,
                    "traces do not hold their rank, so it is taken from the file name");
    } else if (rank.process.rank_source == RankSource::order) {
      run.notes.add(
          "rank_from_order", 1,
          "processes do not say their rank, so they are numbered by file name, device and process id");
    }
  }
}

}  // namespace

void settle_ranks(Run& run) {
  std::ranges::stable_sort(run.ranks, comes_before);
  std::set<const Rank*> unwanted;
  const bool some_train = std::ranges::any_of(run.ranks, trains);
  std::map<int, std::vector<Rank*>> claims;
  for (Rank& rank : run.ranks) {
    if (some_train && !trains(rank)) {
      unwanted.insert(&rank);
      if (rank.span)
        run.notes.add("other_processes", 1,
                      "processes, such as launchers and data loaders, do not train and are not ranks");
      for (const auto& [id, note] : rank.notes.by_id()) {
        if (id != "no_gpu_activity" && id != "step_range_unmatched") run.notes.add(note);
      }
      continue;
    }
    if (rank.process.rank_source == RankSource::order) rank.process.rank.reset();
    if (rank.is_traced() && rank.process.rank) claims[*rank.process.rank].push_back(&rank);
  }
  for (auto& [number, claimants] : claims) {
    for (const Rank* earlier : settle_claim(number, claimants, run)) unwanted.insert(earlier);
  }
  leave_out(run, unwanted);
  number_the_rest(run);
  std::ranges::stable_sort(run.ranks, {},
                           [](const Rank& rank) { return std::pair(!rank.is_traced(), rank.rank); });

  for (const Rank& rank : run.ranks) {
    for (const auto& [id, note] : rank.notes.by_id()) run.notes.add(note);
    if (rank.process.world_size > 0) run.world_size = std::max(run.world_size, rank.process.world_size);
  }
  const auto traced = std::ranges::count_if(run.ranks, &Rank::is_traced);
  if (traced > 0 && run.world_size > traced) {
    run.notes.add(
        "ranks_missing", *run.world_size - traced,
        fmt::format(
            "some of the {} ranks are not among the inputs, so waiting for them counts as transfer, and "
            "bandwidth is a lower bound",
            *run.world_size));
  }
}

std::map<std::int64_t, Nanoseconds> slowest_durations(const Run& run, bool steady_only) {
  std::map<std::int64_t, Nanoseconds> slowest;
  for (const Rank& rank : run.ranks) {
    for (const Step& step : rank.steps) {
      if (step.cut_short || (steady_only && !step.steady)) continue;
      Nanoseconds& duration = slowest[step.number];
      duration = std::max(duration, step.time.length());
    }
  }
  return slowest;
}

void mark_steady_steps(Run& run) {
  const auto slowest = slowest_durations(run, false);
  if (slowest.empty()) return;
  std::vector<Nanoseconds> durations;
  durations.reserve(slowest.size());
  for (const auto& [number, duration] : slowest) durations.push_back(duration);
  const auto typical = static_cast<double>(*median(durations));

  auto first_steady = slowest.begin();
  for (std::size_t left = std::min<std::size_t>(10, slowest.size() / 2); left > 0; --left, ++first_steady) {
    if (first_steady->first != 0 && static_cast<double>(first_steady->second) <= 1.5 * typical) break;
  }
  for (Rank& rank : run.ranks) {
    for (Step& step : rank.steps) step.steady = !step.cut_short && step.number >= first_steady->first;
  }
}

}  // namespace ampscope
