#include "analyzers/diagnosis/failures.hpp"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <span>
#include <sstream>
#include <utility>

#include "analyzers/cross_rank/logged_steps.hpp"
#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/diagnosis/standings.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using Ranks = std::span<const Rank>;

/// A heartbeat is 100 ms apart, a launcher looks at its workers as often, and machines' clocks differ.
constexpr Nanoseconds kAboutTheSameTime = 1'000'000'000;

Nanoseconds unix_time(const Rank& rank, Nanoseconds own) { return own + rank.traced->clock_offset; }

Nanoseconds end_of(const Rank& rank) {
  return unix_time(rank, rank.stop.ending.time.value_or(rank.last_seen()));
}

/// What Gloo, NCCL and the store raise when a peer has gone or does not answer.
bool has_lost_contact(const StopRecords& stop) {
  constexpr auto kSigns =
      names("gloo/transport", "Timed out waiting", "DistNetworkError", "DistStoreError", "ncclRemoteError",
            "communicator was aborted", "Watchdog caught", "remote process exit", "monitoredBarrier",
            "Application timeout caused pair closure");
  const std::string& exception = stop.ending.exception;
  const auto has = [&exception](std::string_view sign) { return contains(exception, sign); };
  // Any socket may lose its peer, such as one to a store of data.
  const std::string_view frames = stop.stack ? std::string_view(stop.stack->frames) : "";
  const bool is_in_torch = contains(frames.substr(0, frames.find('\n')), "/torch/");
  return (exception.starts_with("RuntimeError") || exception.starts_with("Dist")) &&
         (std::ranges::any_of(kSigns, has) ||
          (is_in_torch && !has("DataLoader") && (has("by peer") || has("Broken pipe"))));
}

/// As a launcher ends the other workers, and a scheduler or a person the whole job.
bool was_asked_to_stop(const Ending& ending) {
  if (!ending.exception.empty())
    return ending.exception.starts_with("KeyboardInterrupt") ||
           contains(ending.exception, "SIGTERMException");
  constexpr std::array kSignals{SIGTERM, SIGINT, SIGHUP};
  return std::ranges::any_of(
      kSignals, [&](int signal) { return ending.signal == signal || ending.exit_code == 128 + signal; });
}

bool was_asked_to_stop(const Rank& rank) { return was_asked_to_stop(rank.stop.ending); }

/// NCCL's watchdog aborts a process from a thread of its own, which has no Python stack.
bool was_aborted_while_waiting(const Rank& rank, Nanoseconds limit) {
  const auto is_pending = [](const Collective& each) { return !each.measured(); };
  return rank.stop.ending.signal == SIGABRT && rank.last_seen() - rank.last_progress > limit &&
         !rank.collectives.empty() && is_pending(rank.collectives.back());
}

bool fail_alike(const RankStanding& left, const RankStanding& right) {
  const auto type = [](const RankStanding& each) {
    return each.ending.exception.substr(0, each.ending.exception.find(':'));
  };
  return type(left) == type(right) && left.ending.signal == right.ending.signal &&
         left.ending.exit_code.value_or(1) == right.ending.exit_code.value_or(1) &&
         (left.stack.empty() || right.stack.empty() || left.stack.front() == right.stack.front());
}

/// For how long no rank had moved when the first of them failed.
Nanoseconds stillness_before_the_end(Ranks ranks) {
  std::optional<Nanoseconds> first_end;
  Nanoseconds moved = std::numeric_limits<Nanoseconds>::min();
  for (const Rank& rank : ranks) {
    if (has_failed(rank)) first_end = std::min(first_end.value_or(end_of(rank)), end_of(rank));
  }
  for (const Rank& rank : ranks) {
    // An exception ends the ranges that it passes through, which is no progress.
    const bool raised = !rank.stop.ending.exception.empty() && !rank.steps.empty();
    moved = std::max(moved, unix_time(rank, raised ? rank.steps.back().host.end : rank.last_progress));
  }
  return first_end ? *first_end - moved : 0;
}

std::optional<RankFailure> first_failure(const Run& run, Ranks ranks, Nanoseconds limit) {
  std::vector<const Rank*> failed;
  for (const Rank& rank : ranks) {
    if (has_failed(rank)) failed.push_back(&rank);
  }
  // A process may also leave by _exit() or exec() when all its work is done.
  const auto may_be_done = [](const Rank* rank) {
    const Ending& ending = rank->stop.ending;
    return ending.exception.empty() && !ending.signal && !ending.exit_code && rank->open_ranges.empty();
  };
  if (std::ranges::all_of(failed, may_be_done) && (failed.empty() || failed.size() == ranks.size()))
    return std::nullopt;
  const auto only_followed = [limit](const Rank& rank) {
    return has_lost_contact(rank.stop) || was_aborted_while_waiting(rank, limit);
  };
  const Rank* first = std::ranges::min(failed, {}, [&](const Rank* rank) {
    const bool tells_why = !rank->stop.ending.exception.empty() || rank->stop.ending.signal;
    return std::pair(only_followed(*rank), end_of(*rank) +
                                               (was_asked_to_stop(*rank) ? kAboutTheSameTime : 0) +
                                               (tells_why ? 0 : kAboutTheSameTime / 5));
  });
  const auto lost_contact_before = [&](const Rank* rank) {
    return only_followed(*rank) && end_of(*rank) < end_of(*first);
  };
  // A launcher stops the remaining workers when one has given up waiting.
  if (const auto earlier = std::ranges::find_if(failed, lost_contact_before);
      earlier != failed.end() &&
      (was_asked_to_stop(*first) ||
       (was_stopped_from_outside(*first) && end_of(*first) - end_of(**earlier) > kAboutTheSameTime)))
    first = *earlier;

  RankFailure failure{.first = standing_of(run, *first)};
  if (only_followed(*first)) {
    failure.kind = RankFailure::Kind::lost_contact;
    for (const Rank& rank : ranks) {
      if (rank.traced->state == ProcessState::running || has_failed(rank) ||
          end_of(rank) > end_of(*first) + kAboutTheSameTime)
        continue;
      failure = {RankFailure::Kind::left_early, standing_of(run, rank), {rank.number}};
      break;
    }
  }
  for (const Rank* rank : failed) {
    const bool is_alike = failure.kind != RankFailure::Kind::left_early &&
                          only_followed(*rank) == only_followed(*first) &&
                          fail_alike(standing_of(run, *rank), failure.first) &&
                          (!rank->stop.ending.exception.empty() ||
                           std::abs(end_of(*rank) - end_of(*first)) < kAboutTheSameTime / 3);
    (is_alike ? failure.ranks : failure.followers).push_back(rank->number);
  }
  const bool all_at_once =
      failure.ranks.size() == ranks.size() && (ranks.size() > 1 || was_asked_to_stop(*first));
  if (failure.kind == RankFailure::Kind::own && all_at_once && was_stopped_from_outside(*first))
    failure.kind = RankFailure::Kind::from_outside;
  return failure;
}

std::optional<std::int64_t> number_set(const Rank& rank, const char* key) {
  const auto found = rank.config.find(key);
  return found != rank.config.end() ? parse_number<std::int64_t>(found->second) : std::nullopt;
}

/// From the first step of a log to its last.
std::optional<Interval> steps_of(const Log& log) {
  std::optional<Interval> steps;
  for (const Update& update : log.updates) {
    if (update.step) steps = spanning(steps, {*update.step, *update.step});
  }
  return steps;
}

/// Whether another log shows that the job was resumed. One with no steps, such as job.err, goes with job.out.
bool was_resumed(const Log& log, const std::vector<const Log*>& starts) {
  if (starts.size() < 2 || &log == starts.back()) return false;
  if (const auto steps = steps_of(log))
    return std::ranges::count(starts, &log) > 0 || steps->start < steps_of(*starts.back())->start;
  const auto stem = [](const Log* each) {
    return std::filesystem::path(each->process.source).replace_extension();
  };
  return stem(&log) != stem(starts.back()) && std::ranges::count(starts, stem(&log), stem) > 0;
}

/// Its `ranks` are empty if the log does not say which failed.
RankFailure failure_in(const Log& log, const Rank& rank) {
  RankFailure failure{.first = {.rank = rank.number, .ending = log.stop.ending}};
  if (has_lost_contact(log.stop)) failure.kind = RankFailure::Kind::lost_contact;
  if (was_asked_to_stop(log.stop.ending)) failure.kind = RankFailure::Kind::from_outside;
  const auto named = number_set(rank, "failed_rank");
  if (const auto alike = rank.config.find("failed_ranks"); named && alike != rank.config.end()) {
    failure.first.rank = {static_cast<int>(*named)};
    std::istringstream numbers(alike->second);
    for (int number = 0; numbers >> number;) failure.ranks.push_back({number});
  } else if (log.process.rank_source != RankSource::order) {
    failure.ranks = {rank.number};
  }
  return failure;
}

/// The error that the logs end in. Its `step` is the last that they show.
std::optional<RankFailure> logged_failure(const Run& run) {
  const std::vector<const Log*> starts =
      successive_logs(run.ranks, [](const Log& log) { return log.updates.size(); });
  std::vector<RankFailure> failures;
  for (const Rank& rank : run.ranks) {
    for (const Log& log : rank.logs) {
      if (!log.stop.ending.is_failure(ProcessState::finished) || was_resumed(log, starts)) continue;
      // --steps has cut the end off.
      const std::optional<Interval> steps = steps_of(log);
      if (const auto last = number_set(rank, "failed_after_step"); last && (!steps || steps->end < *last))
        continue;
      failures.push_back(failure_in(log, rank));
    }
  }
  if (failures.empty()) return std::nullopt;
  RankFailure first = std::ranges::min(failures, {}, [](const RankFailure& each) {
    const Ending& ending = each.first.ending;
    return std::tuple(each.kind != RankFailure::Kind::own, ending.exception.empty(), !ending.signal,
                      each.ranks.empty());
  });
  if (!starts.empty()) first.first.step = steps_of(*starts.back())->end;
  return first;
}

std::optional<Nanoseconds> usual_step(Ranks ranks) {
  std::vector<Nanoseconds> durations;
  for (const auto& [number, duration] : slowest_durations(ranks, false)) durations.push_back(duration);
  return median(std::move(durations));
}

/// Whether the job had hung, and its end was only what followed.
bool ended_a_standstill(const RankFailure& failure, Ranks ranks, Nanoseconds limit) {
  const Rank& first = *std::ranges::find(ranks, failure.first.rank, &Rank::number);
  return stillness_before_the_end(ranks) > limit &&
         (failure.kind == RankFailure::Kind::lost_contact || was_stopped_from_outside(first));
}

/// In Unix time.
struct Milestones {
  Interval life{std::numeric_limits<Nanoseconds>::max(), std::numeric_limits<Nanoseconds>::min()};
  std::optional<Nanoseconds> first_step;
};

Milestones milestones_of(Ranks ranks) {
  Milestones all;
  for (const Rank& rank : ranks) {
    all.life = {
        std::min(all.life.start, unix_time(rank, rank.span.value_or(Interval{rank.last_seen()}).start)),
        std::max(all.life.end, unix_time(rank, rank.last_seen()))};
    if (!rank.steps.empty())
      all.first_step =
          std::max(all.first_step, std::optional(unix_time(rank, rank.steps.front().time.start)));
  }
  return all;
}

/// Counts the steps that a checkpoint holds. One that the failure cut short holds none.
void count_steps(Ranks ranks, FailedAttempt& attempt) {
  std::int64_t kept = 0;
  for (const Rank& rank : ranks) {
    attempt.is_partial = attempt.is_partial || rank.begins_midway;
    attempt.steps = std::max(attempt.steps, std::ssize(rank.steps));
    const bool is_saving =
        std::ranges::count(rank.open_ranges, name_of(Pause::checkpoint), &OpenRange::name) > 0;
    // A step begins where the one before it ends, so it holds the checkpoint of that one.
    std::size_t saved = rank.pauses.after_steps[Pause::checkpoint] > 0 && !is_saving ? rank.steps.size() : 0;
    for (std::size_t step = rank.pauses.steps.size(); saved == 0 && step-- > 0;) {
      if (rank.pauses.steps[step][Pause::checkpoint] > 0) saved = step;
    }
    if (std::cmp_less_equal(saved, kept)) continue;
    kept = static_cast<std::int64_t>(saved);
    attempt.kept_time = rank.steps[saved - 1].time.end - rank.steps.front().time.start;
  }
  attempt.lost_steps = attempt.steps - kept;
}

/// An attempt that ended well, and all before it, cost this run nothing.
std::vector<FailedAttempt> since_last_success(const std::vector<FailedAttempt>& attempts) {
  const auto success = std::find_if(attempts.rbegin(), attempts.rend(),
                                    [](const FailedAttempt& each) { return each.ended_well; });
  return {success.base(), attempts.end()};
}

}  // namespace

bool was_stopped_from_outside(const Rank& rank) {
  if (!has_failed(rank)) return false;
  const Ending& ending = rank.stop.ending;
  constexpr std::array kCrashes{SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  return was_asked_to_stop(rank) ||
         (ending.exception.empty() && !ending.exit_code && std::ranges::count(kCrashes, ending.signal) == 0);
}

std::vector<FailedAttempt> failed_attempts(const Run& run) {
  std::vector<FailedAttempt> attempts;
  for (std::size_t index = 0; index < run.earlier_attempts.size(); ++index) {
    const Ranks ranks = run.earlier_attempts[index];
    const Milestones own = milestones_of(ranks);
    const Ranks later =
        index + 1 < run.earlier_attempts.size() ? run.earlier_attempts[index + 1] : run.traced_ranks();
    const Milestones next = later.empty() ? Milestones{{own.life.end, own.life.end}} : milestones_of(later);
    const Nanoseconds limit = standstill_limit(usual_step(ranks));
    FailedAttempt attempt{.number = static_cast<int>(index),
                          .ended_well = std::ranges::none_of(ranks, has_failed),
                          .failure = first_failure(run, ranks, limit),
                          .time = own.life.length()};
    if (attempt.failure && ended_a_standstill(*attempt.failure, ranks, limit))
      attempt.stood_still = stillness_before_the_end(ranks);
    count_steps(ranks, attempt);
    const Nanoseconds began = own.first_step.value_or(own.life.end);
    attempt.startup = began - own.life.start;
    attempt.gap = std::max<Nanoseconds>(0, next.life.start - own.life.end);
    attempt.lost_time =
        std::max<Nanoseconds>(0, next.first_step.value_or(next.life.end) - began - attempt.kept_time);
    if (attempt.ended_well) attempt.lost_steps = attempt.lost_time = 0;
    attempts.push_back(std::move(attempt));
  }
  return attempts;
}

void add_attempts(RunTime& run_time, const std::vector<FailedAttempt>& earlier) {
  const std::vector<FailedAttempt> attempts = since_last_success(earlier);
  if (attempts.empty()) return;
  Nanoseconds all = 0;
  Nanoseconds kept = 0;
  for (const FailedAttempt& each : attempts) {
    all += each.time + each.gap;
    kept += each.kept_time;
  }
  // Only the first attempt's start-up would have been needed without a failure.
  const Nanoseconds last_startup = std::exchange(run_time.parts[RunPart::startup], attempts.front().startup);
  run_time.parts[RunPart::training] += kept;
  run_time.parts[RunPart::restarts] = all - attempts.front().startup - kept + last_startup;
  run_time.shown[static_cast<std::size_t>(RunPart::restarts)] = true;
}

Findings find_failures(const Figures& figures) {
  const Run& run = figures.run;
  Findings findings;
  const Nanoseconds limit = standstill_limit(figures.summary.step_time());
  // A recording that has stopped or is damaged lacks its end, whatever that was.
  const bool shows_ends = !run.notes.has("recording_stopped") && !run.notes.has("spool_damaged");
  auto failure = first_failure(run, run.traced_ranks(), limit);
  if (failure && !shows_ends && failure->first.ending.exception.empty() && !failure->first.ending.signal)
    failure.reset();
  // A recording knows better how its process ended.
  const bool is_recorded =
      std::ranges::any_of(run.traced_ranks(), [](const Rank& rank) { return rank.traced->shows.liveness; });
  if (!is_recorded) failure = logged_failure(run);
  // A rank's own exception is the cause of the others' wait, and not its result.
  const auto may_follow_a_hang = [&] {
    if (is_recorded) return ended_a_standstill(*failure, run.traced_ranks(), limit);
    const Ending& ending = failure->first.ending;
    return failure->kind != RankFailure::Kind::own || ending.exception.empty() ||
           ending.exception.starts_with("Dist") || ending.exception.starts_with("ChildFailedError");
  };
  if (failure && may_follow_a_hang()) {
    const Findings hang = find_hang(figures);
    if (!hang.empty() && hang.front().id == FindingId::hang) failure.reset();
  }
  if (failure) {
    const bool is_blamed = !failure->ranks.empty() && (failure->kind == RankFailure::Kind::own ||
                                                       failure->kind == RankFailure::Kind::left_early);
    findings.push_back({.id = FindingId::rank_failed,
                        .severity = failure->kind == RankFailure::Kind::from_outside ? Severity::warning
                                                                                     : Severity::critical,
                        .rank = is_blamed ? std::optional(failure->first.rank) : std::nullopt,
                        .ranks = is_blamed ? failure->ranks : std::vector<RankNumber>(),
                        .step = failure->first.step,
                        .details = *failure});
  }
  if (const std::vector<FailedAttempt> attempts = since_last_success(failed_attempts(run));
      !attempts.empty()) {
    Finding restart{.id = FindingId::restart, .run_cost = 0, .details = Restarts{attempts}};
    for (const FailedAttempt& each : attempts) *restart.run_cost += each.lost_time;
    if (const auto& first = attempts.front().failure) {
      if (first->kind == RankFailure::Kind::own && !attempts.front().stood_still)
        restart.rank = first->first.rank;
      restart.step = first->first.step;
    }
    findings.push_back(std::move(restart));
  }
  return findings;
}

}  // namespace ampscope
