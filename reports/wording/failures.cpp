#include <fmt/format.h>

#include <csignal>

#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::reports {
namespace {

/// A log has no times, and shows only the last step that was logged.
bool is_from_a_log(const RankFailure& failure) { return !failure.first.still_for; }

std::string what_a_log_shows(const RankFailure& failure) {
  const RankStanding& first = failure.first;
  const std::string when = first.step ? fmt::format(" after step {}", *first.step) : "";
  const std::string who = failure.ranks.empty() ? "a process" : fmt::format("rank {}", first.rank.value);
  const char* const what = failure.kind == RankFailure::Kind::from_outside
                               ? "The job was stopped from outside"
                           : failure.kind == RankFailure::Kind::lost_contact ? "Communication failed"
                                                                             : "The job failed";
  return fmt::format("{}{}: {} {}.", what, when, who, ending_text(first));
}

std::string what_happened(const RankFailure& failure) {
  const RankStanding& first = failure.first;
  if (is_from_a_log(failure)) return what_a_log_shows(failure);
  const std::string place = first.stack.empty() ? "" : ", in " + place_text(first.stack);
  switch (failure.kind) {
    case RankFailure::Kind::from_outside:
      return fmt::format("The job was stopped from outside {}: every rank {}.", step_text(first),
                         ending_text(first));
    case RankFailure::Kind::left_early:
      return fmt::format("Rank {} exited normally {}, while other ranks still needed it.", first.rank.value,
                         step_text(first));
    case RankFailure::Kind::lost_contact:
      return fmt::format("Communication failed {}: rank {} {}.", step_text(first), first.rank.value,
                         ending_text(first));
    case RankFailure::Kind::own:
      break;
  }
  return fmt::format("Rank {} failed {}{}: it {}.", first.rank.value, step_text(first), place,
                     ending_text(first));
}

std::string advice_for(const RankFailure& failure) {
  const RankStanding& first = failure.first;
  const Ending& ending = first.ending;
  const std::string machine = first.host.empty() ? "its machine" : "host " + first.host;
  if (failure.kind == RankFailure::Kind::from_outside)
    return "If nobody stopped it on purpose, look in the scheduler's log for a time limit, a memory limit or "
           "a preemption.";
  if (failure.kind == RankFailure::Kind::left_early)
    return "Give every rank the same number of batches, or let those that finish early wait for the others.";
  if (failure.kind == RankFailure::Kind::lost_contact)
    return "None of the ranks in the input failed first. Pass the recordings of all machines. If none is "
           "missing, check the network, and whether a rank took longer than the process group's timeout.";
  if (contains(ending.exception, "OutOfMemoryError") || contains(ending.exception, "out of memory"))
    return "Use a smaller micro-batch, activation checkpointing, or more sharding.";
  const std::string whose =
      failure.ranks.empty() ? "that process's" : fmt::format("rank {}'s", first.rank.value);
  if (!ending.exception.empty()) return fmt::format("Read {} traceback, and fix that error first.", whose);
  if (ending.signal == SIGKILL || (!ending.signal && !ending.exit_code))
    return fmt::format(
        "The usual cause is Linux's out-of-memory killer. Run dmesg on {}, and read the scheduler's log.",
        machine);
  if (ending.signal == SIGBUS)
    return fmt::format("Check that /dev/shm is not full on {}, and that no memory-mapped file was truncated.",
                       machine);
  return fmt::format("Read the last lines of {} own output, on {}.", whose, machine);
}

}  // namespace

Wording word_details(const RankFailure& failure, const Subject& /*subject*/) {
  Wording wording{what_happened(failure), advice_for(failure)};
  if (failure.kind == RankFailure::Kind::own && failure.ranks.size() > 1)
    wording.message += fmt::format(" The same happened on {}.", ranks_text(failure.ranks));
  if (!failure.followers.empty())
    wording.message += fmt::format(" As a result, {} stopped too.", ranks_text(failure.followers));
  for (const Frame& frame : failure.first.stack) {
    if (frame.is_own || &frame == &failure.first.stack.front())
      wording.evidence.push_back(fmt::format("{}:{} in {}", frame.file, frame.line, frame.function));
  }
  return wording;
}

std::string why_it_ended(const FailedAttempt& attempt) {
  if (attempt.stood_still)
    return fmt::format("The job made no progress for {} {}, and was then stopped.",
                       duration_text(*attempt.stood_still), step_text(attempt.failure->first));
  if (attempt.ended_well) return "It did not fail.";
  return attempt.failure ? what_happened(*attempt.failure) : "";
}

Wording word_details(const Restarts& restarts, const Subject& subject) {
  constexpr std::size_t kMost = 10;
  std::int64_t lost_steps = 0;
  bool saved_any = false;
  bool is_partial = false;
  Wording wording;
  for (const FailedAttempt& each : restarts.attempts) {
    lost_steps += each.lost_steps;
    is_partial = is_partial || each.is_partial;
    saved_any = saved_any || each.lost_steps < each.steps;
    if (wording.evidence.size() == kMost) continue;
    wording.evidence.push_back(fmt::format("Attempt {} ran {} in {}, and lost {} of them. {}", each.number,
                                           counted(each.steps, "step"), duration_text(each.time),
                                           each.lost_steps, why_it_ended(each)));
  }
  wording.message =
      fmt::format("The job restarted {}, which cost {}{} and {}. {}",
                  restarts.attempts.size() == 1 ? "once" : counted(std::ssize(restarts.attempts), "time"),
                  is_partial ? "at least " : "", duration_text(*subject.finding.run_cost),
                  counted(lost_steps, "step"), why_it_ended(restarts.attempts.front()));
  wording.advice = fmt::format(
      "Fix the failure, or save checkpoints more often. {} Apart from Run time, the rest of this report "
      "covers only the last attempt.",
      saved_any || is_partial || lost_steps == 0
          ? "Steps after the last checkpoint count as lost."
          : "No checkpoint was seen before the failure, so every step counts as lost.");
  return wording;
}

}  // namespace ampscope::reports
