#include "analyzers/endings/endings.hpp"

#include <algorithm>
#include <utility>

#include "analyzers/endings/first_cause.hpp"
#include "analyzers/endings/logged_attempts.hpp"
#include "analyzers/endings/recorded.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// Whether the cause tells what to mend, beyond that something failed.
bool is_specific(const JobEnd& end) {
  return end.cause && end.cause != Cause::unknown && end.cause != Cause::signal &&
         end.cause != Cause::exception;
}

/// The recording's failure takes part as one more event, so that a kernel's message can be tied to it.
JobEnd logged_end_beside(const JobEnd& recorded, LoggedAttempt attempt) {
  if (!recorded.failure) return first_cause(attempt);
  const RankStanding& first = recorded.failure->first;
  const LogEvent own{.kind = first.ending.exception.empty() ? EventKind::exit : EventKind::crash,
                     .rank = first.rank.value,
                     .host = first.host,
                     .pid = first.pid,
                     .exit_code = first.ending.exit_code,
                     .signal = first.ending.signal,
                     .text = first.ending.exception};
  attempt.events.push_back({.event = &own});
  return first_cause(attempt);
}

/// A recording knows better how its processes ended, and a log may know why.
JobEnd with_logged_cause(JobEnd recorded, const LoggedAttempt& attempt, bool has_hung) {
  if (is_specific(recorded) || (!recorded.failure && !has_hung && recorded.state != EndState::unknown))
    return recorded;
  JobEnd logged = logged_end_beside(recorded, attempt);
  // A job that had hung and then ran into its time limit ended of the hang.
  if (!is_specific(logged) || (logged.state == EndState::stopped && has_hung && !recorded.failure))
    return recorded;
  if (recorded.step) logged.step = recorded.step;
  if (recorded.failure && logged.ranks == recorded.ranks) logged.failure = recorded.failure;
  return logged;
}

bool has_timeout(const LoggedAttempt& attempt) {
  return std::ranges::count(attempt.events, EventKind::timeout, [](auto& each) { return each.event->kind; }) >
         0;
}

/// The watchdog also reports a collective that an error cut short, and a log keeps a hang that it outlived.
bool explains_the_waits(const JobEnd& end, const std::vector<LoggedAttempt>& attempts) {
  if (end.state == EndState::hung || attempts.empty()) return false;
  if (end.state == EndState::failed && (end.cause != Cause::unknown || !end.ranks.empty()))
    return end.cause != Cause::signal || !end.ranks.empty();
  const bool lost_a_peer = end.failure && end.failure->kind == RankFailure::Kind::lost_contact;
  return (lost_a_peer && !attempts.back().has_dumps) || std::ranges::any_of(attempts, has_timeout);
}

JobEnd hung(JobEnd end, const Standstill& hang, const Run& run, const LoggedAttempt* attempt) {
  end = {.state = EndState::hung,
         .cause = hang.cause,
         .ranks = hang.ranks,
         .step = hang.step ? hang.step : end.step,
         .evidence = end.state == EndState::hung ? std::move(end.evidence) : std::vector<Quote>()};
  // A rank that has run out of batches goes on to the epoch's end, and calls another collective there.
  if (attempt != nullptr && hang.cause == Cause::mismatch && attempt->is_at_the_end_of_an_epoch())
    end.cause = Cause::uneven_inputs;
  if (attempt != nullptr) end.hosts = attempt->hosts_of(end.ranks);
  for (const RankNumber number : end.ranks) {
    const Rank* rank = run.find_traced(number);
    if (rank != nullptr && !rank->traced->host.empty() &&
        std::ranges::count(end.hosts, rank->traced->host) == 0)
      end.hosts.push_back(rank->traced->host);
  }
  return end;
}

/// What each attempt lost shows in where the next one that trained took up the work.
void add_logged_attempts(const std::vector<LoggedAttempt>& attempts, std::optional<Nanoseconds> step_time,
                         Endings& endings) {
  constexpr std::int64_t kMostSteps = 1'000'000'000;
  const LoggedAttempt* next = nullptr;
  endings.earlier.resize(attempts.size() - 1);
  for (std::size_t index = attempts.size() - 1; index-- > 0;) {
    if (attempts[index + 1].last_step) next = &attempts[index + 1];
    const LoggedAttempt& own = attempts[index];
    FailedAttempt& attempt = endings.earlier[index];
    attempt = {.number = static_cast<int>(index), .end = first_cause(own), .is_logged = true};
    attempt.steps = std::max<std::int64_t>(0, own.last_step.value_or(own.base) - own.base);
    if (attempt.ended_well()) {
      attempt.lost_time = 0;
    } else if (next != nullptr && own.last_step) {
      attempt.lost_steps = std::clamp<std::int64_t>(*own.last_step - next->base, 0, attempt.steps);
      attempt.was_not_resumed = next->base == 0 && attempt.steps > 0;
      if (next->base > 0) endings.resumes.push_back(next->base);
    }
    if (step_time && attempt.steps < kMostSteps &&
        attempt.steps * (*step_time / 1'000'000) < kMostSteps * 1000) {
      attempt.time = attempt.steps * *step_time;
      attempt.lost_time = attempt.lost_steps * *step_time;
    }
    const std::optional<Nanoseconds> gap = time_between(own.last_time, attempts[index + 1].first_time);
    if (gap > 0 && !attempt.ended_well())
      attempt.lost_time = attempt.lost_time.value_or(0) + (attempt.gap = *gap);
  }
}

}  // namespace

Endings find_endings(const Run& run, std::optional<Nanoseconds> step_time,
                     const std::optional<Standstill>& hang) {
  const bool is_recorded =
      std::ranges::any_of(run.traced_ranks(), [](const Rank& rank) { return rank.traced->shows.liveness; });
  const std::vector<LoggedAttempt> logged = logged_attempts(run);
  Endings endings{.last = {.cause = Cause::unknown}, .earlier = recorded_attempts(run)};
  JobEnd& end = endings.last;
  if (is_recorded) {
    end = recorded_end(run, step_time, hang.has_value());
    if (!logged.empty()) end = with_logged_cause(std::move(end), logged.back(), hang.has_value());
  } else if (!logged.empty()) {
    end = first_cause(logged.back());
    if (endings.earlier.empty()) add_logged_attempts(logged, step_time, endings);
  }
  if (hang && !(is_recorded ? end.failure.has_value() : explains_the_waits(end, logged)))
    end = hung(std::move(end), *hang, run, logged.empty() ? nullptr : &logged.back());
  return endings;
}

std::vector<FailedAttempt> since_last_success(const std::vector<FailedAttempt>& attempts) {
  const auto success = std::find_if(attempts.rbegin(), attempts.rend(),
                                    [](const FailedAttempt& each) { return each.ended_well(); });
  return {success.base(), attempts.end()};
}

void add_attempts(RunTime& run_time, const std::vector<FailedAttempt>& earlier) {
  constexpr Nanoseconds kLongestRun = Nanoseconds{1} << 60;
  const std::vector<FailedAttempt> attempts = since_last_success(earlier);
  if (attempts.empty()) return;
  // A run of logs already has the steps that were kept, whichever attempt logged them.
  if (attempts.front().is_logged) {
    for (const FailedAttempt& each : attempts) {
      Nanoseconds& restarts = run_time.parts[RunPart::restarts];
      restarts = std::min(saturating_add(restarts, each.lost_time.value_or(0)), kLongestRun);
      if (each.lost_time) run_time.shown[static_cast<std::size_t>(RunPart::restarts)] = true;
    }
    return;
  }
  Nanoseconds all = 0;
  Nanoseconds kept = 0;
  for (const FailedAttempt& each : attempts) {
    all += each.time.value_or(0) + each.gap;
    kept += each.kept_time;
  }
  // Only the first attempt's start-up would have been needed without a failure.
  const Nanoseconds last_startup = std::exchange(run_time.parts[RunPart::startup], attempts.front().startup);
  run_time.parts[RunPart::training] += kept;
  run_time.parts[RunPart::restarts] = all - attempts.front().startup - kept + last_startup;
  run_time.shown[static_cast<std::size_t>(RunPart::restarts)] = true;
}

}  // namespace ampscope
