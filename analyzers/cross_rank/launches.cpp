#include "analyzers/cross_rank/launches.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include "analyzers/cross_rank/checkpoints.hpp"
#include "tracer/records/attempt_names.hpp"

namespace ampscope {
namespace {

/// What one `record` wrote.
struct Recording {
  std::string database;
  AttemptName by_file;
  AttemptName by_spool;  ///< It tells apart the recordings that `import` has joined in one database.
  Interval life;
  std::string slurm_job;
  std::string slurm_restarts;
  bool failed = false;
  std::map<int, std::string> commands;  ///< By rank.
  const Fingerprints* of_rank_0 = nullptr;
  std::vector<const ReducedProcess*> processes;
};

std::string variable_of(const ReducedProcess& each, const std::string& name) {
  const auto found = each.rank.environment.find(name);
  return found == each.rank.environment.end() ? "" : found->second;
}

Recording recording_of(const ReducedProcess& first) {
  const Process& process = *first.rank.traced;
  const auto name_of_path = [](const std::filesystem::path& path) {
    return parse_attempt_name(path.lexically_normal().native());
  };
  return {.database = process.database,
          .by_file = name_of_path(process.database.empty() ? process.source : process.database),
          .by_spool = name_of_path(process.source),
          .life = life_of(&first),
          .slurm_job = variable_of(first, "SLURM_JOB_ID"),
          .slurm_restarts = variable_of(first, "SLURM_RESTART_COUNT")};
}

/// In the order that they began.
std::vector<Recording> recordings_of(const std::vector<ReducedProcess>& processes) {
  std::vector<Recording> recordings;
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  for (const ReducedProcess& each : processes) {
    const std::optional<Process>& process = each.rank.traced;
    if (!process || !process->shows.liveness) continue;
    const auto [place, is_new] = places.try_emplace({process->database, process->source}, recordings.size());
    if (is_new) recordings.push_back(recording_of(each));
    Recording& recording = recordings[place->second];
    const Interval life = life_of(&each);
    recording.life = {std::min(recording.life.start, life.start), std::max(recording.life.end, life.end)};
    recording.processes.push_back(&each);
    if (!process->rank || process->rank_source == RankSource::order || !names_its_rank(&each)) continue;
    recording.commands[*process->rank] = process->command;
    if (process->rank == 0) recording.of_rank_0 = &each.rank.numerics.fingerprints;
    recording.failed = recording.failed || has_failed(&each);
  }
  std::ranges::stable_sort(recordings, {}, [](const Recording& each) { return each.life.start; });
  return recordings;
}

/// Time alone cannot tell, since the nodes' clocks may differ, and two unrelated runs are an error to report.
bool is_relaunch(const Recording& earlier, const Recording& later) {
  const bool had_ended = earlier.life.end <= later.life.start;
  const auto name = earlier.database == later.database ? &Recording::by_spool : &Recording::by_file;
  if ((earlier.*name).number != (later.*name).number && (earlier.*name).output == (later.*name).output) {
    // The workers of a launcher that was killed may still be running.
    return had_ended || std::ranges::any_of(later.commands, [&](const auto& rank) {
             return earlier.commands.contains(rank.first);
           });
  }
  if (!had_ended) return false;
  if (earlier.of_rank_0 != nullptr && later.of_rank_0 != nullptr &&
      continues(*earlier.of_rank_0, *later.of_rank_0))
    return true;
  // On other hosts, a job whose output is named after its host has new names.
  if (earlier.slurm_job == later.slurm_job && earlier.slurm_restarts != later.slurm_restarts) return true;
  return earlier.failed && std::ranges::any_of(later.commands, [&](const auto& rank) {
           const auto same = earlier.commands.find(rank.first);
           return same != earlier.commands.end() && same->second == rank.second;
         });
}

/// The first recording of each launch but the first.
std::vector<std::size_t> first_of_relaunches(const std::vector<Recording>& recordings) {
  std::vector<std::size_t> firsts;
  for (std::size_t later = 1; later < recordings.size(); ++later) {
    for (std::size_t earlier = later; earlier-- > (firsts.empty() ? 0 : firsts.back());) {
      if (!is_relaunch(recordings[earlier], recordings[later])) continue;
      // A node may show no link of its own, and belongs with those that it ran beside.
      std::size_t first = later;
      while (first - 1 > earlier && recordings[first - 1].life.start >= recordings[earlier].life.end &&
             recordings[first - 1].life.end > recordings[later].life.start)
        --first;
      firsts.push_back(first);
      break;
    }
  }
  return firsts;
}

}  // namespace

Interval life_of(const ReducedProcess* each) {
  const Rank& rank = each->rank;
  const Nanoseconds offset = rank.traced->clock_offset;
  return {rank.span.value_or(Interval{rank.last_seen()}).start + offset, rank.last_seen() + offset};
}

bool has_failed(const ReducedProcess* each) {
  return each->rank.stop.ending.is_failure(each->rank.traced->state);
}

bool names_its_rank(const ReducedProcess* each) {
  return each->rank.traced->rank_source != RankSource::environment || !each->rank.steps.empty();
}

std::vector<std::vector<ReducedProcess>> split_launches(std::vector<ReducedProcess> processes) {
  const std::vector<Recording> recordings = recordings_of(processes);
  const std::vector<std::size_t> firsts = first_of_relaunches(recordings);
  std::vector<std::size_t> launch_of(processes.size(), firsts.size());
  for (std::size_t at = 0; at < recordings.size(); ++at) {
    const auto launch = static_cast<std::size_t>(std::ranges::upper_bound(firsts, at) - firsts.begin());
    for (const ReducedProcess* each : recordings[at].processes)
      launch_of[static_cast<std::size_t>(each - processes.data())] = launch;
  }
  std::vector<std::vector<ReducedProcess>> launches(firsts.size() + 1);
  for (std::size_t at = 0; at < processes.size(); ++at)
    launches[launch_of[at]].push_back(std::move(processes[at]));
  return launches;
}

}  // namespace ampscope
