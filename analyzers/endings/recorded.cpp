#include "analyzers/endings/recorded.hpp"

#include <algorithm>
#include <csignal>
#include <span>
#include <utility>

#include "analyzers/base/statistics.hpp"
#include "analyzers/endings/messages.hpp"
#include "analyzers/endings/standings.hpp"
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

bool has_lost_contact(const StopRecords& stop) {
  return meaning_of(stop.ending.exception, stop.stack ? stop.stack->frames : "").is_consequence();
}

/// As a launcher ends the other workers, and a scheduler or a person the whole job.
bool was_asked_to_stop(const Rank& rank) {
  const Ending& ending = rank.stop.ending;
  return ending.exception.empty() ? asks_to_stop(signal_of(ending.signal, ending.exit_code))
                                  : meaning_of(ending.exception).role == Role::stop;
}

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

/// The kernel's count does not name its victim, but that ends by SIGKILL, and a DataLoader says so of a
/// worker.
bool was_killed_for_memory(const Ending& ending) {
  const bool lost_a_worker =
      contains(ending.exception, "DataLoader worker") &&
      (contains(ending.exception, "signal: Killed") || contains(ending.exception, "exited unexpectedly"));
  const bool has_vanished =
      ending.exception.empty() && !ending.exit_code && ending.signal.value_or(SIGKILL) == SIGKILL;
  return ending.memory_kills > 0 && (lost_a_worker || has_vanished);
}

JobEnd end_by(const RankFailure& failure) {
  const RankStanding& first = failure.first;
  JobEnd end{.state = EndState::failed, .cause = Cause::unknown, .step = first.step, .failure = failure};
  if (was_killed_for_memory(first.ending)) {
    end.cause = Cause::host_memory;
    end.failure->kind = RankFailure::Kind::own;
  } else if (failure.kind == RankFailure::Kind::from_outside) {
    end.state = EndState::stopped;
    end.cause = Cause::signal;
  } else if (failure.kind == RankFailure::Kind::left_early) {
    end.cause = Cause::uneven_inputs;
  } else if (!first.ending.exception.empty()) {
    take_meaning(meaning_of(first.ending.exception), end);
    if (failure.kind == RankFailure::Kind::lost_contact && end.cause == Cause::exception)
      end.cause = Cause::unknown;
  } else if (first.ending.signal && failure.kind == RankFailure::Kind::own) {
    end.cause = Cause::signal;
  }
  if (end.failure->kind == RankFailure::Kind::own || failure.kind == RankFailure::Kind::left_early) {
    end.ranks = failure.ranks;
    if (!first.host.empty()) end.hosts = {first.host};
  }
  return end;
}

}  // namespace

bool was_stopped_from_outside(const Rank& rank) {
  if (!has_failed(rank)) return false;
  const Ending& ending = rank.stop.ending;
  constexpr std::array kCrashes{SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  return was_asked_to_stop(rank) ||
         (ending.exception.empty() && !ending.exit_code && std::ranges::count(kCrashes, ending.signal) == 0);
}

std::vector<FailedAttempt> recorded_attempts(const Run& run) {
  std::vector<FailedAttempt> attempts;
  for (std::size_t index = 0; index < run.earlier_attempts.size(); ++index) {
    const Ranks ranks = run.earlier_attempts[index];
    const Milestones own = milestones_of(ranks);
    const Ranks later =
        index + 1 < run.earlier_attempts.size() ? run.earlier_attempts[index + 1] : run.traced_ranks();
    const Milestones next = later.empty() ? Milestones{{own.life.end, own.life.end}} : milestones_of(later);
    const Nanoseconds limit = standstill_limit(usual_step(ranks));
    FailedAttempt attempt{.number = static_cast<int>(index), .time = own.life.length()};
    const std::optional<RankFailure> failure = first_failure(run, ranks, limit);
    if (failure) attempt.end = end_by(*failure);
    if (std::ranges::none_of(ranks, has_failed)) attempt.end.state = EndState::finished;
    if (failure && ended_a_standstill(*failure, ranks, limit)) {
      attempt.stood_still = stillness_before_the_end(ranks);
      attempt.end = {
          .state = EndState::hung, .cause = Cause::unknown, .step = attempt.end.step, .failure = failure};
    }
    count_steps(ranks, attempt);
    const Nanoseconds began = own.first_step.value_or(own.life.end);
    attempt.startup = began - own.life.start;
    attempt.gap = std::max<Nanoseconds>(0, next.life.start - own.life.end);
    attempt.lost_time =
        std::max<Nanoseconds>(0, next.first_step.value_or(next.life.end) - began - attempt.kept_time);
    if (attempt.ended_well()) attempt.lost_time = attempt.lost_steps = 0;
    attempts.push_back(std::move(attempt));
  }
  return attempts;
}

JobEnd recorded_end(const Run& run, std::optional<Nanoseconds> step_time, bool has_hung) {
  const Ranks ranks = run.traced_ranks();
  const Nanoseconds limit = standstill_limit(step_time);
  // A recording that has stopped or is damaged lacks its end, whatever that was.
  const bool shows_ends = !run.notes.has("recording_stopped") && !run.notes.has("spool_damaged");
  const auto failure = first_failure(run, ranks, limit);
  const bool counts =
      failure && (shows_ends || !failure->first.ending.exception.empty() || failure->first.ending.signal);
  // A rank's own exception is the cause of the others' wait, and not its result.
  if (counts && !(has_hung && ended_a_standstill(*failure, ranks, limit))) return end_by(*failure);

  JobEnd end;
  for (const Rank& rank : ranks) {
    if (!rank.steps.empty()) end.step = std::max(end.step, std::optional(rank.steps.back().number));
  }
  const auto is_running = [](const Rank& rank) { return rank.traced->state == ProcessState::running; };
  const auto has_recorded = [](const Rank& rank) { return rank.span || rank.stop.ending.time; };
  if (std::ranges::any_of(ranks, is_running)) {
    end.state = EndState::running;
  } else if (!failure && std::ranges::any_of(ranks, has_recorded) &&
             (shows_ends || std::ranges::none_of(ranks, has_failed))) {
    end.state = EndState::finished;
  } else {
    end.cause = Cause::unknown;
  }
  return end;
}

}  // namespace ampscope
