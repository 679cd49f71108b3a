#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::vector<std::string> standings_text(const std::vector<RankStanding>& standings) {
  std::vector<std::string> lines;
  lines.reserve(standings.size());
  for (const RankStanding& each : standings) {
    lines.push_back(fmt::format(
        "Rank {} ({}, still for {}): last collective {}; {}.", each.rank.value, name_of(each.state),
        duration_text(each.still_for), each.last_collective ? collective_text(*each.last_collective) : "none",
        each.open_ranges.empty() ? "no open range" : "inside " + open_ranges_text(each)));
  }
  return lines;
}

std::string entered_text(const RanksInCollective& side) {
  return fmt::format("{} entered {}", ranks_text(side.ranks), collective_text(side.collective));
}

}  // namespace

Wording word_details(const RanksNeverCame& hang, const Subject& /*subject*/) {
  const RankStanding& behind = hang.first_absent;
  return {
      fmt::format("The job hangs: {} never entered {}{}, where others have waited {}. Rank {} {} {}.",
                  ranks_text(hang.absent.ranks),
                  is_point_to_point(hang.absent.collective.op) ? "the other end of " : "",
                  collective_text(hang.absent.collective), duration_text(hang.waited), behind.rank.value,
                  hang.has_ended ? "ended" : "stands",
                  behind.open_ranges.empty() ? "outside any range" : "in " + open_ranges_text(behind)),
      hang.has_ended
          ? fmt::format(
                "Read rank {}'s own output for why it ended. It may have had fewer batches than the others.",
                behind.rank.value)
          : fmt::format("Take the stack of {}{} (py-spy dump or gdb). The ranks that wait are not the cause.",
                        hang.pid ? fmt::format("process {}", *hang.pid) : "its process",
                        hang.host.empty() ? "" : " on " + hang.host),
      standings_text(hang.standings)};
}

Wording word_details(const RanksInOtherCollectives& hang, const Subject& /*subject*/) {
  const CollectiveOp op = hang.fewest.collective.op;
  if (is_point_to_point(op) && op == hang.most.collective.op) {
    return {fmt::format("The job hangs, for {}: {} and {} each wait in a {}, and nobody is at its other end.",
                        duration_text(hang.waited), ranks_text(hang.fewest.ranks),
                        ranks_text(hang.most.ranks), name_of(op)),
            "Let one side send first while the other receives, or post both before waiting for either.",
            standings_text(hang.standings)};
  }
  return {fmt::format("The job hangs, for {}, on a mismatch: {}, and {}.", duration_text(hang.waited),
                      entered_text(hang.fewest), entered_text(hang.most)),
          "Every rank must issue the same collectives, of the same sizes and in the same order. Look for a "
          "branch that depends on the rank or on its data.",
          standings_text(hang.standings)};
}

Wording word_details(const CollectiveNeverEnds& hang, const Subject& /*subject*/) {
  const char* advice =
      !hang.all_arrived ? "The input does not say how many ranks the group has, so one may be missing. Give "
                          "the spools of all "
                          "machines, and look for a rank that is not in this collective."
      : *hang.all_arrived
          ? "Every rank arrived, so look at the network and the devices (NCCL_DEBUG=INFO, dmesg)."
          : "The inputs do not show which rank is behind. Give the spools of all machines, and look for a "
            "rank that is not in this collective.";
  return {fmt::format("The job hangs: {} {} ago, and it has not ended.", entered_text(hang.waiting),
                      duration_text(hang.waited)),
          advice, standings_text(hang.standings)};
}

Wording word_details(const SizeMismatch& mismatch, const Subject& /*subject*/) {
  return {fmt::format("Ranks disagree on a size: {}, and {}.", entered_text(mismatch.first),
                      entered_text(mismatch.other)),
          "The result of such a collective is undefined. Make its tensor the same size on every rank."};
}

}  // namespace ampscope::reports
