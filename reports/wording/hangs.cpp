#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::vector<std::string> evidence_of(const HangScene& scene) {
  constexpr std::size_t kMostFrames = 8;
  std::vector<std::string> lines;
  lines.reserve(scene.stacks.size() + scene.standings.size());
  for (const RanksWithStack& group : scene.stacks)
    lines.push_back(
        fmt::format("The stack of {}: {}.", ranks_text(group.ranks), stack_text(group.stack, kMostFrames)));
  for (const RankStanding& each : scene.standings) {
    const std::string collective = each.last_collective ? collective_text(*each.last_collective) : "none";
    lines.push_back(!each.still_for
                        ? fmt::format("Rank {}: first unfinished collective {}.", each.rank.value, collective)
                        : fmt::format("Rank {} ({}, no progress for {}): last collective {}; {}.",
                                      each.rank.value, name_of(each.state), duration_text(*each.still_for),
                                      collective,
                                      each.open_ranges.empty() ? "not inside any step or phase"
                                                               : "inside " + open_ranges_text(each)));
  }
  return lines;
}

/// "The job has been hung for 12 s"
std::string lead(const HangScene& scene, const Subject& subject) {
  const std::string time = scene.waited ? duration_text(*scene.waited) : "";
  if (scene.pause)
    return fmt::format("The job has been held up for {} by {}", time,
                       scene.pause == Pause::compilation  ? "compiling"
                       : scene.pause == Pause::checkpoint ? "a checkpoint"
                       : scene.pause == Pause::rollouts   ? "rollouts"
                                                          : "an evaluation");
  if (subject.finding.id == FindingId::stalled)
    return fmt::format("The job has made no progress for {}", time);
  return scene.waited ? fmt::format("The job has been hung for {}", time) : "The job is hung";
}

std::string entered_text(const RanksInCollective& side) {
  return fmt::format("{} entered {}", ranks_text(side.ranks), collective_text(side.collective));
}

std::string how_to_get_a_stack(const RankStanding& standing) {
  return fmt::format(
      "Get the stack of {}{} with `py-spy dump` or gdb.",
      standing.pid ? fmt::format("process {}", *standing.pid) : fmt::format("rank {}", standing.rank.value),
      standing.host.empty() ? "" : " on " + standing.host);
}

std::string where_to_look(const RankStanding& standing, const HangScene& scene) {
  if (scene.pause)
    return "It may just be slow. Make sure that the process group's timeout is longer than this takes.";
  if (standing.stack.empty()) return how_to_get_a_stack(standing);
  if (standing.stack_cause == StackCause::exception)
    return fmt::format("The process {}, but has not exited. Fix that error first.", ending_text(standing));
  return fmt::format("Find out what {} is blocked on{}.", place_text(standing.stack),
                     standing.stack_cause == StackCause::gil_held
                         ? "; some call in that process is holding Python's GIL"
                         : "");
}

std::string where_it_stands(const RankStanding& standing, bool has_ended) {
  if (!standing.still_for) return "";
  std::string place =
      standing.open_ranges.empty() ? "outside any step or phase" : "in " + open_ranges_text(standing);
  if (!standing.stack.empty())
    place = fmt::format("in {}, {}", place_text(standing.stack), step_text(standing));
  return fmt::format(" Rank {} {} {}.", standing.rank.value, has_ended ? "exited" : "is stuck", place);
}

}  // namespace

Wording word_details(const RanksNeverCame& hang, const Subject& subject) {
  const CollectiveName& collective = hang.absent.collective;
  const std::string awaited =
      (is_point_to_point(collective.op) ? "the other end of " : "") + collective_text(collective);
  const std::string waiting = ranks_text(hang.scene.waiting);
  if (!hang.first_absent) {
    return {fmt::format("{} in {}: there is no log line or dump from {}, while {} waited.",
                        lead(hang.scene, subject), awaited, ranks_text(hang.absent.ranks), waiting),
            "A rank that never called the collective, or that has died, reports no timeout, so suspect the "
            "silent one and read its own output. If you only left out its log or dump, add it to the inputs.",
            evidence_of(hang.scene)};
  }
  const RankStanding& behind = *hang.first_absent;
  std::string advice = where_to_look(behind, hang.scene);
  if (hang.has_ended) {
    advice = fmt::format(
        "Read rank {}'s own output to see why it exited. It may have had fewer batches than the others.",
        behind.rank.value);
  } else if (hang.may_await_its_gpu) {
    advice +=
        " If it is in a CUDA call, suspect its GPU: the recording has no kernels to show that it ran on.";
  } else if (!behind.still_for) {
    advice =
        "No earlier collective is blocking that call, so look in the job's own code there: data loading, a "
        "lock, or a branch that the other ranks did not take. `ampscope record` saves every rank's stack "
        "when a job hangs.";
  }
  const bool is_hang = subject.finding.id == FindingId::hang;
  const std::string waited = is_hang && hang.scene.waited ? ", where the other ranks have been waiting for " +
                                                                duration_text(*hang.scene.waited)
                                                          : "";
  return {
      fmt::format("{}: {} never entered {}{}.{}", is_hang ? "The job is hung" : lead(hang.scene, subject),
                  ranks_text(hang.absent.ranks), awaited, waited, where_it_stands(behind, hang.has_ended)),
      fmt::format("{} The waiting ranks are not the cause.", advice), evidence_of(hang.scene)};
}

Wording word_details(const GpusNeverFinished& hang, const Subject& subject) {
  return {
      fmt::format("{}: on {}, the GPU never finished {}, although it finished on {}.",
                  lead(hang.scene, subject), ranks_text(hang.stuck.ranks),
                  collective_text(hang.stuck.collective), ranks_text(hang.finished)),
      "The collective was called and its data was exchanged, so suspect those GPUs: look for a CUDA error in "
      "their ranks' output, and for Xid errors in dmesg. The other ranks are only waiting for them.",
      evidence_of(hang.scene)};
}

Wording word_details(const HostsStopped& hang, const Subject& subject) {
  const std::string ranks = ranks_text(hang.stopped.ranks);
  const std::string collective = collective_text(hang.stopped.collective);
  if (subject.finding.cause != Cause::gpu_stuck) {
    return {
        fmt::format("{}: {} launched {}, and the recording has no kernels to show whether it finished.",
                    lead(hang.scene, subject), ranks, collective),
        "Read the stacks. Ranks that are in a CUDA call, such as a launch or .item(), wait for their GPUs: "
        "check the network and the GPUs (NCCL_DEBUG=INFO, dmesg). Otherwise the job's own code is blocked.",
        evidence_of(hang.scene)};
  }
  return {
      fmt::format("{}: the GPUs of {} {} stopped, at or before {}. Their hosts ran on until they had to "
                  "wait for them.",
                  lead(hang.scene, subject), ranks, hang.gpus_are_known_busy ? "have" : "seem to have",
                  collective),
      fmt::format("Look for a CUDA error in those ranks' output and for Xid errors in dmesg, and check the "
                  "links between them. The other ranks are only waiting for them.{}",
                  hang.gpus_are_known_busy
                      ? ""
                      : " The recording has no kernels to confirm this: if one of those hosts is not in a "
                        "CUDA call, look at its own code instead."),
      evidence_of(hang.scene)};
}

Wording word_details(const RanksInOtherCollectives& hang, const Subject& subject) {
  const CollectiveOp op = hang.fewest.collective.op;
  if (is_point_to_point(op) && op == hang.most.collective.op) {
    return {fmt::format("{}: {} and {} are each blocked in a {}, and no rank is making the matching call.",
                        lead(hang.scene, subject), ranks_text(hang.fewest.ranks), ranks_text(hang.most.ranks),
                        name_of(op)),
            "Have one side send first while the other receives, or post both before waiting for either.",
            evidence_of(hang.scene)};
  }
  return {fmt::format("{} because the ranks called different collectives: {}, but {}.",
                      lead(hang.scene, subject), entered_text(hang.fewest), entered_text(hang.most)),
          "Every rank must issue the same collectives, of the same sizes and in the same order. Look for a "
          "branch that depends on the rank or on its data.",
          evidence_of(hang.scene)};
}

Wording word_details(const CollectiveNeverEnds& hang, const Subject& subject) {
  const char* advice =
      !hang.all_arrived ? "The input does not say how many ranks the group has, so one may be missing. Pass "
                          "the recordings, dumps or logs of all machines, and look for a rank that is not in "
                          "this collective. If there is none, check the network."
      : *hang.all_arrived
          ? "Every rank entered the collective, so check the network and the GPUs (NCCL_DEBUG=INFO, dmesg)."
          : "The inputs do not show which rank is behind. Pass the recordings of all machines, and look for "
            "a rank that is not in this collective.";
  return {
      fmt::format("{}: {}, and it has not finished.", lead(hang.scene, subject), entered_text(hang.waiting)),
      advice, evidence_of(hang.scene)};
}

Wording word_details(const RanksStandStill& hang, const Subject& subject) {
  const HangScene& scene = hang.scene;
  const RankStanding& first = scene.standings.front();
  std::string where = where_it_stands(first, false);
  if (!scene.stacks.empty()) {
    const RanksWithStack& rarest = scene.stacks.front();
    where = fmt::format(" The stack of {} is in {}, {}.", ranks_text(rarest.ranks), place_text(rarest.stack),
                        step_text(first));
  }
  const auto shown =
      scene.stacks.empty()
          ? scene.standings.begin()
          : std::ranges::find(scene.standings, scene.stacks.front().ranks.front(), &RankStanding::rank);
  return {fmt::format("{}, and no rank is waiting in a collective.{}", lead(scene, subject), where),
          where_to_look(shown == scene.standings.end() ? first : *shown, scene), evidence_of(scene)};
}

Wording word_details(const SizeMismatch& mismatch, const Subject& /*subject*/) {
  return {fmt::format("Ranks called the same collective with different sizes: {}, but {}.",
                      entered_text(mismatch.first), entered_text(mismatch.other)),
          "The result of such a collective is undefined. Make its tensor the same size on every rank."};
}

}  // namespace ampscope::reports
