#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <csignal>

#include "reports/wording/memory.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::reports {
namespace {

/// A log has no times, and shows only the last step that was logged.
bool is_from_a_log(const RankFailure& failure) { return !failure.first.still_for; }

std::string where(const JobEnd& end) { return end.hosts.empty() ? "" : " on " + hosts_text(end.hosts); }

/// The cause in a sentence. Empty where the failure's own account says it all.
std::string cause_sentence(const JobEnd& end) {
  switch (end.cause.value_or(Cause::unknown)) {
    case Cause::gpu_memory:
      return end.gpu_shortage ? word_shortage(*end.gpu_shortage, {}).message : "A GPU ran out of memory.";
    case Cause::host_memory:
      return fmt::format(
          "The job ran out of CPU memory{}{}.", where(end),
          end.failure->first.ending.memory_kills > 0 ? ", and the kernel killed a process" : "");
    case Cause::shared_memory:
      return fmt::format("Shared memory (/dev/shm) is full{}.", where(end));
    case Cause::disk:
      return end.detail == Detail::write_failed ? "A file could not be written."
                                                : "A disk or a quota is full.";
    case Cause::gpu_hardware:
      return fmt::format("A GPU had a hardware error{}.", where(end));
    case Cause::network:
      return end.detail == Detail::link_down
                 ? fmt::format("An InfiniBand or RoCE link went down{}.", where(end))
                 : fmt::format("NCCL{} chose an address that it cannot reach.", where(end));
    case Cause::time_limit:
      return "The job reached its time limit.";
    case Cause::preempted:
      return "The job was preempted.";
    case Cause::node_failure:
      return end.hosts.empty() ? "A node failed."
                               : fmt::format("The scheduler lost {}.", hosts_text(end.hosts));
    default:
      break;
  }
  if (end.detail == Detail::requeued) return "The job was requeued.";
  if (end.detail == Detail::cancelled) return "The job was cancelled through the scheduler.";
  if (end.detail != Detail::data_ran_out) return "";
  return end.ranks.size() > 1 ? fmt::format("The data ran out on {} ranks.", end.ranks.size())
                              : "The data ran out.";
}

std::string what_a_log_shows(const JobEnd& end) {
  const RankFailure& failure = *end.failure;
  const RankStanding& first = failure.first;
  const std::string when = first.step ? fmt::format(" after step {}", *first.step) : "";
  const char* const what = end.state == EndState::stopped ? "The job was stopped from outside"
                           : end.state == EndState::hung  ? "A collective timed out"
                           : failure.kind == RankFailure::Kind::lost_contact ? "Communication failed"
                                                                             : "The job failed";
  const Ending& ending = first.ending;
  if (ending.exception.empty() && !ending.signal && !ending.exit_code)
    return fmt::format("{}{}.", what, when);
  const std::string who = failure.ranks.empty() ? "a process" : fmt::format("rank {}", first.rank.value);
  return fmt::format("{}{}: {} {}.", what, when, who, ending_text(first));
}

std::string how_it_failed(const JobEnd& end) {
  const RankFailure& failure = *end.failure;
  const RankStanding& first = failure.first;
  if (is_from_a_log(failure)) return what_a_log_shows(end);
  const std::string place = first.stack.empty() ? "" : ", in " + place_text(first.stack);
  // The figures of the allocator's long message have been given.
  if (end.gpu_shortage && end.gpu_shortage->moment) {
    const FailedAllocation& moment = *end.gpu_shortage->moment;
    const std::string within = moment_text(moment.phase, moment.module);
    return fmt::format("Rank {} failed to allocate {} {}{}{}.", first.rank.value,
                       bytes_text(moment.requested), step_text(first), within.empty() ? "" : ", " + within,
                       place);
  }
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

std::string what_happened(const JobEnd& end) {
  if (end.detail == Detail::only_the_kernel) {
    return fmt::format(
        "The kernel's log shows {}{}. Pass the job's log too, to see whether it ended the job.",
        end.cause == Cause::gpu_hardware ? "a GPU hardware error" : "a process killed for lack of memory",
        where(end));
  }
  const std::string cause = cause_sentence(end);
  const Ending& ending = end.failure->first.ending;
  if (!cause.empty() && is_from_a_log(*end.failure) && ending.exception.empty() && !ending.signal &&
      !ending.exit_code)
    return cause + (end.step ? fmt::format(" The last logged step is {}.", *end.step) : "");
  return cause + (cause.empty() ? "" : " ") + how_it_failed(end);
}

std::string exclusion(const JobEnd& end) {
  if (end.hosts.empty()) return "Exclude the host from the next run";
  // A log may call a host anything, and the flag is meant to be pasted into a shell.
  const std::string list = fmt::to_string(fmt::join(end.hosts, ","));
  const bool is_plain = std::ranges::all_of(list, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || c == ',';
  });
  return fmt::format("Exclude {} from the next run{}", hosts_text(end.hosts),
                     is_plain ? fmt::format(" (in Slurm, `--exclude={}`)", list) : "");
}

/// Empty for a cause that does not tell what to change.
std::string advice_on_cause(const JobEnd& end, const JobSettings& job) {
  switch (end.cause.value_or(Cause::unknown)) {
    case Cause::gpu_memory:
      return word_shortage(end.gpu_shortage ? *end.gpu_shortage : GpuShortage(), job).advice;
    case Cause::host_memory:
      return "Raise the job's memory limit (`--mem` in Slurm, `resources.limits.memory` in Kubernetes), or "
             "use "
             "fewer DataLoader workers and a smaller `prefetch_factor`.";
    case Cause::shared_memory:
      return "Enlarge /dev/shm (`--shm-size` in Docker, an emptyDir with `medium: Memory` in Kubernetes), or "
             "use "
             "fewer DataLoader workers.";
    case Cause::disk:
      return fmt::format(
          "{}Free some space or raise the quota, and keep fewer checkpoints. Do not resume from a "
          "checkpoint that was being written.",
          end.detail == Detail::write_failed ? "The usual cause is a full disk or quota. " : "");
    case Cause::gpu_hardware:
      return exclusion(end) + ", and report it to the cluster's operators. Resume from the last checkpoint.";
    case Cause::node_failure:
      return exclusion(end) +
             ", and resume from the last checkpoint. With `--requeue`, Slurm restarts the job itself.";
    case Cause::network:
      return end.detail == Detail::link_down
                 ? exclusion(end) +
                       ", and have its port, cable and switch checked. Resume from the last checkpoint."
                 : "Set NCCL_SOCKET_IFNAME to an interface on which the hosts reach each other, and check "
                   "that no "
                   "firewall blocks it.";
    case Cause::time_limit:
      return "Raise the limit (`--time` in Slurm), or save a checkpoint shortly before it and resume in a "
             "new job.";
    case Cause::preempted:
      return "Save checkpoints often, and make the job resume from the latest one when it starts.";
    default:
      break;
  }
  if (end.detail == Detail::data_ran_out)
    return "The loop asked for more batches than the data has. Train for fewer steps, provide more data, or "
           "restart the iterator when it ends.";
  if (end.detail == Detail::cuda_error)
    return "Run again with CUDA_LAUNCH_BLOCKING=1 to find the kernel that fails. To rule out the GPU, pass "
           "the "
           "output of `dmesg -T` from that host along with the log.";
  return "";
}

std::string advice_for(const JobEnd& end, const JobSettings& job) {
  if (std::string advice = advice_on_cause(end, job); !advice.empty()) return advice;
  const RankFailure& failure = *end.failure;
  const RankStanding& first = failure.first;
  const Ending& ending = first.ending;
  const std::string machine = first.host.empty() ? "its machine" : "host " + first.host;
  if (failure.kind == RankFailure::Kind::from_outside && ending.signal == SIGHUP)
    return "SIGHUP most often means that its terminal or SSH connection closed. Run it under tmux or setsid, "
           "since torchrun does not heed nohup.";
  if (failure.kind == RankFailure::Kind::from_outside)
    return "If nobody stopped it on purpose, look in the scheduler's log for a time limit, a memory limit or "
           "a preemption.";
  if (failure.kind == RankFailure::Kind::left_early) return kAdviceOnUnevenInputs;
  if (failure.kind == RankFailure::Kind::lost_contact)
    return "None of the ranks in the input failed first. Pass the recordings or logs of all machines. If "
           "none is "
           "missing, check the network, and whether a rank took longer than the process group's timeout.";
  const std::string whose =
      failure.ranks.empty() ? "that process's" : fmt::format("rank {}'s", first.rank.value);
  if (!ending.exception.empty()) return fmt::format("Read {} traceback, and fix that error first.", whose);
  if (ending.signal == SIGKILL && ending.memory_kills == 0)
    return "The kernel's out-of-memory killer did not strike in the cgroup that `record` ran in. Look in the "
           "scheduler's log for who sent the signal, and in dmesg if the job had a cgroup of its own.";
  if (ending.signal == SIGKILL || (!ending.signal && !ending.exit_code && !is_from_a_log(failure)))
    return fmt::format(
        "The usual cause is Linux's out-of-memory killer. Run dmesg on {}, and read the scheduler's log.",
        machine);
  if (ending.signal == SIGBUS)
    return fmt::format("Check that /dev/shm is not full on {}, and that no memory-mapped file was truncated.",
                       machine);
  return fmt::format("Read the last lines of {} own output, on {}.", whose, machine);
}

/// "The job restarted once, which cost 3 min and 40 steps."
std::string cost_of_restarts(const Restarts& restarts, const Finding& finding) {
  std::int64_t lost_steps = 0;
  bool is_partial = false;
  for (const FailedAttempt& each : restarts.attempts) {
    lost_steps = saturating_add(lost_steps, each.lost_steps);
    is_partial = is_partial || each.is_partial;
  }
  return fmt::format("The job restarted {}, which cost {}{}{}.",
                     restarts.attempts.size() == 1 ? "once" : counted(std::ssize(restarts.attempts), "time"),
                     is_partial ? "at least " : "",
                     finding.run_cost ? duration_text(*finding.run_cost) + " and " : "",
                     counted(lost_steps, "step"));
}

std::string advice_on_restarts(const std::vector<FailedAttempt>& attempts) {
  if (std::ranges::any_of(attempts, &FailedAttempt::was_not_resumed))
    return "The job began again at its first step, without a checkpoint. Unless it was meant as a new run, "
           "save "
           "checkpoints, and load the latest one at the start.";
  const bool shows_a_checkpoint = std::ranges::any_of(
      attempts, [](auto& each) { return each.lost_steps < each.steps || each.is_partial; });
  const bool lost_steps = std::ranges::any_of(attempts, [](auto& each) { return each.lost_steps > 0; });
  if (attempts.front().is_logged) {
    const std::string advice = advice_on_cause(attempts.front().end, {});
    return advice.empty() ? "Fix the failure, or save checkpoints more often." : advice;
  }
  return fmt::format(
      "Fix the failure, or save checkpoints more often. {} Apart from Run time, the rest of this report "
      "covers only the last attempt.",
      shows_a_checkpoint || !lost_steps
          ? "Steps after the last checkpoint count as lost."
          : "No checkpoint was seen before the failure, so every step counts as lost.");
}

}  // namespace

Wording word_details(const JobEnd& end, const Subject& subject) {
  const RankFailure& failure = *end.failure;
  Wording wording{what_happened(end), advice_for(end, subject.job), quotes_text(end.evidence)};
  if (end.gpu_shortage)
    std::ranges::move(word_shortage(*end.gpu_shortage, subject.job).evidence,
                      std::back_inserter(wording.evidence));
  if (end.host_shortage) {
    const Wording host = word_shortage(*end.host_shortage, subject.job);
    wording.message += host.message;
    if (!host.advice.empty())
      wording.advice = host.advice + (end.cause == Cause::host_memory ? "" : " " + wording.advice);
  }
  if (failure.kind == RankFailure::Kind::own && failure.ranks.size() > 1) {
    std::vector<RankNumber> others = failure.ranks;
    if (contains(lower_case(wording.message), fmt::format("rank {} ", failure.first.rank.value)))
      std::erase(others, failure.first.rank);
    wording.message += fmt::format(" The same happened on {}.", ranks_text(others));
  }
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
                       duration_text(*attempt.stood_still), step_text(attempt.end.failure->first));
  if (attempt.ended_well()) return "It did not fail.";
  if (attempt.end.failure) return what_happened(attempt.end);
  return attempt.is_logged ? "Its log does not say why it ended." : "";
}

Wording word_details(const Restarts& restarts, const Subject& subject) {
  constexpr std::size_t kMost = 10;
  Wording wording{cost_of_restarts(restarts, subject.finding) + ' ' + why_it_ended(restarts.attempts.front()),
                  advice_on_restarts(restarts.attempts)};
  for (const FailedAttempt& each : restarts.attempts) {
    if (wording.evidence.size() == kMost) break;
    wording.evidence.push_back(fmt::format(
        "Attempt {} ran {}{}, and lost {} of them. {}", each.number, counted(each.steps, "step"),
        each.time ? " in " + duration_text(*each.time) : "", each.lost_steps, why_it_ended(each)));
  }
  return wording;
}

}  // namespace ampscope::reports
