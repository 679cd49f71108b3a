#include "analyzers/hang.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "analyzers/matching.hpp"
#include "analyzers/units.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

Nanoseconds last_seen(const Rank& rank) {
  return std::max(rank.span.value_or(Interval{}).end, rank.process.last_alive.value_or(0));
}

std::string describe(const Run& run, const Collective& collective) {
  std::string text(name_of(collective.op));
  if (collective.sequence) text += fmt::format(" #{}", *collective.sequence);
  if (collective.bytes)
    text += fmt::format(" of {}", *collective.bytes < 1 << 20 ? fmt::format("{} B", *collective.bytes)
                                                              : bytes_text(*collective.bytes));
  if (collective.group != kNoString) text += fmt::format(" in group {}", run.text(collective.group));
  return text;
}

/// "rank 3", "ranks 0, 1 and 5", "ranks 0, 1, 2, 3 and 60 more"
std::string rank_list(const std::vector<int>& ranks) {
  constexpr std::size_t kMost = 5;
  if (ranks.size() == 1) return fmt::format("rank {}", ranks[0]);
  const auto listed = std::span(ranks).first(std::min(ranks.size(), kMost) - 1);
  return fmt::format("ranks {} and {}", fmt::join(listed, ", "),
                     ranks.size() > kMost ? fmt::format("{} more", ranks.size() - listed.size())
                                          : std::to_string(ranks.back()));
}

RankStanding standing_of(const Run& run, const Rank& rank) {
  RankStanding standing{rank.rank, rank.process.state, last_seen(rank) - rank.last_progress};
  if (!rank.collectives.empty()) {
    standing.last_collective = describe(run, rank.collectives.back());
    standing.last_sequence = rank.collectives.back().sequence;
  }
  for (const OpenRange& range : rank.open_ranges)
    standing.open_ranges += (standing.open_ranges.empty() ? "" : " > ") + range.name;
  return standing;
}

std::string standing_text(const RankStanding& standing) {
  return fmt::format("Rank {} ({}, still for {}): last collective {}; {}.", standing.rank,
                     name_of(standing.state), duration_text(standing.still_for),
                     standing.last_collective.empty() ? "none" : standing.last_collective,
                     standing.open_ranges.empty() ? "no open range" : "inside " + standing.open_ranges);
}

/// A send and its receive are one collective, with one sequence number.
CollectiveOp counted_as(CollectiveOp op) { return is_point_to_point(op) ? CollectiveOp::sendrecv : op; }

/// A collective that a rank has been in for too long.
struct Wait {
  const Rank* rank = nullptr;
  const Collective* collective = nullptr;
  Nanoseconds time = 0;
  std::vector<int> absent;  ///< Members of the group that never entered it.
};

class HangSearch {
 public:
  HangSearch(const Run& run, Nanoseconds limit) : run_(run), limit_(limit) {
    for (const Rank& rank : run.ranks) {
      for (const Collective& each : rank.collectives) {
        if (!each.sequence) continue;
        std::int64_t& last =
            reached_[each.group][rank.rank].try_emplace(counted_as(each.op), *each.sequence).first->second;
        last = std::max(last, *each.sequence);
      }
    }
  }

  /// For each rank, the first collective that it waits in for a rank that never came, else the first
  /// that never ended.
  std::vector<Wait> waits() {
    std::vector<Wait> found;
    for (const Rank& rank : run_.ranks) {
      std::optional<Wait> stuck;
      for (const Collective& each : rank.collectives) {
        // It only lacks a kernel record if its process has finished, or has trained on for longer than a
        // host can run ahead of its GPU.
        const bool left_behind =
            rank.process.state == ProcessState::finished ||
            (!rank.steps.empty() && rank.steps.back().host.end - each.launch > limit_ / 2);
        const bool pending = each.open || (!each.timed && !left_behind);
        const Nanoseconds time = pending ? last_seen(rank) - each.launch : each.time.length();
        if (time <= limit_ || !each.sequence) continue;
        // A receive may be posted long before it is needed, so it counts only if its rank stands still.
        const bool stands_still = last_seen(rank) - rank.last_progress > limit_;
        if (is_point_to_point(each.op) && !(pending && stands_still)) continue;
        Wait wait{&rank, &each, time, absent_from(each)};
        // With no kernel record, only the last launch is known not to have ended.
        const bool never_ended = each.open || (pending && &each == &rank.collectives.back() &&
                                               !rank.open_ranges.empty() && stands_still);
        if (!wait.absent.empty()) {
          stuck = std::move(wait);
          break;
        }
        if (never_ended && !stuck) stuck = std::move(wait);
      }
      if (stuck) found.push_back(std::move(*stuck));
    }
    return found;
  }

 private:
  std::vector<int> absent_from(const Collective& collective) {
    std::vector<int> absent;
    auto& members = reached_[collective.group];
    const CollectiveOp op = counted_as(collective.op);
    const bool is_world = collective.ranks && collective.ranks == run_.world_size;
    for (const Rank& rank : run_.ranks) {
      const auto member = members.find(rank.rank);
      if (!rank.is_traced() || (member == members.end() && !is_world)) continue;
      const bool entered = member != members.end() && member->second.contains(op) &&
                           member->second[op] >= *collective.sequence;
      if (!entered) absent.push_back(rank.rank);
    }
    return absent;
  }

  const Run& run_;
  Nanoseconds limit_;
  /// By group, rank and operation: the last sequence number that was entered.
  std::map<StringId, std::map<int, std::map<CollectiveOp, std::int64_t>>> reached_;
};

/// The ranks by what they are waiting in, the fewest first.
std::vector<std::pair<std::string, std::vector<int>>> by_collective(const Run& run,
                                                                    const std::vector<Wait>& waits) {
  std::map<std::tuple<StringId, CollectiveOp, std::int64_t, std::optional<std::int64_t>>,
           std::pair<std::string, std::vector<int>>>
      groups;
  for (const Wait& wait : waits) {
    const Collective& each = *wait.collective;
    auto& [text, ranks] = groups[{each.group, each.op, *each.sequence,
                                  each.op == CollectiveOp::alltoall ? std::nullopt : each.bytes}];
    text = describe(run, each);
    ranks.push_back(wait.rank->rank);
  }
  std::vector<std::pair<std::string, std::vector<int>>> sorted;
  sorted.reserve(groups.size());
  for (auto& [key, group] : groups) sorted.push_back(std::move(group));
  std::ranges::sort(sorted, {}, [](const auto& each) { return std::pair(each.second.size(), each.second); });
  return sorted;
}

Finding describe_hang(const Run& run, const std::vector<Wait>& waits) {
  Finding finding{.id = "hang", .severity = Severity::critical};
  const Wait& longest = *std::ranges::max_element(waits, {}, &Wait::time);
  // The step that hangs has not ended, so it is not among the rank's steps.
  for (const OpenRange& range : longest.rank->open_ranges) {
    if (range.name.starts_with("step "))
      finding.step = parse_number<std::int64_t>(std::string_view(range.name).substr(5));
  }
  if (longest.collective->step)
    finding.step = longest.rank->steps[static_cast<std::size_t>(*longest.collective->step)].number;
  const std::string waited = duration_text(longest.time);
  // A rank that is absent because it waits elsewhere is not the cause.
  std::set<int> unexplained;
  for (const Wait& wait : waits) unexplained.insert(wait.absent.begin(), wait.absent.end());
  for (const Wait& wait : waits) unexplained.erase(wait.rank->rank);
  const auto groups = by_collective(run, waits);

  if (!unexplained.empty()) {
    finding.rank = *unexplained.begin();
    const Wait& blocked = *std::ranges::find_if(
        waits, [&](const Wait& wait) { return std::ranges::count(wait.absent, *finding.rank) > 0; });
    const Rank& behind = *std::ranges::find(run.ranks, *finding.rank, &Rank::rank);
    const bool gone = last_seen(behind) + behind.process.clock_offset + blocked.time / 2 <
                          last_seen(*blocked.rank) + blocked.rank->process.clock_offset &&
                      behind.process.host == blocked.rank->process.host;
    const RankStanding standing = standing_of(run, behind);
    finding.message =
        fmt::format("The job hangs: {} never entered {}{}, where others have waited {}. Rank {} {} {}.",
                    rank_list({unexplained.begin(), unexplained.end()}),
                    is_point_to_point(blocked.collective->op) ? "the other end of " : "",
                    describe(run, *blocked.collective), duration_text(blocked.time), behind.rank,
                    gone ? "ended" : "stands",
                    standing.open_ranges.empty() ? "outside any range" : "in " + standing.open_ranges);
    finding.advice = gone ? fmt::format(
                                "Read rank {}'s own output for why it ended. It may have had fewer batches "
                                "than the others.",
                                behind.rank)
                          : fmt::format(
                                "Take the stack of process {}{} (py-spy dump or gdb). The ranks that wait "
                                "are not the cause.",
                                behind.process.pid.value_or(0),
                                behind.process.host.empty() ? "" : " on " + behind.process.host);
    for (const OpenRange& range : behind.open_ranges) {
      if (from_name<Phase>(range.name)) finding.phase = range.name;
    }
    if (finding.phase.empty() && behind.has_phases) finding.phase = name_of(Phase::outside);
  } else if (groups.size() > 1) {
    if (groups[0].second.size() < groups[1].second.size()) finding.rank = groups[0].second.front();
    finding.message = fmt::format("The job hangs, for {}, on a mismatch: {} entered {}, and {} entered {}.",
                                  waited, rank_list(groups.front().second), groups.front().first,
                                  rank_list(groups.back().second), groups.back().first);
    finding.advice =
        "Every rank must issue the same collectives, of the same sizes and in the same order. Look for a "
        "branch that depends on the rank or on its data.";
  } else {
    const bool all_here = longest.collective->ranks <= std::ssize(waits);
    finding.message = fmt::format("The job hangs: {} entered {} {} ago, and it has not ended.",
                                  rank_list(groups[0].second), groups[0].first, waited);
    finding.advice =
        all_here ? "Every rank arrived, so look at the network and the devices (NCCL_DEBUG=INFO, dmesg)."
                 : "The rank that is behind is not among the inputs. Give the spools of all machines.";
  }

  constexpr std::size_t kMostEvidence = 8;
  std::vector<RankStanding> standings = unfinished_standings(run);
  // NOLINTNEXTLINE(modernize-use-ranges): Clang 14, which builds the fuzzer, cannot compile a subrange.
  std::stable_partition(standings.begin(), standings.end(), [&](const RankStanding& each) {
    return unexplained.contains(each.rank) || each.rank == finding.rank;
  });
  for (const RankStanding& each : std::span(standings).first(std::min(standings.size(), kMostEvidence)))
    finding.evidence.push_back(standing_text(each));
  return finding;
}

void add_size_mismatch(const Run& run, Findings& findings) {
  for (const Match& match : run.matches) {
    const Collective& first = run[match.members.front()];
    const bool sizes_must_agree = first.op == CollectiveOp::allreduce ||
                                  first.op == CollectiveOp::broadcast || first.op == CollectiveOp::reduce;
    const auto other = std::ranges::find_if(match.members, [&](auto each) {
      return run[each].bytes && first.bytes && run[each].bytes != first.bytes;
    });
    if (!sizes_must_agree || other == match.members.end()) continue;
    const auto rank_of = [&run](Match::Member member) {
      return run.ranks[static_cast<std::size_t>(member.rank)].rank;
    };
    findings.push_back(
        {.id = "collective_mismatch",
         .severity = Severity::critical,
         .message = fmt::format("Ranks disagree on a size: rank {} entered {}, and rank {} entered {}.",
                                rank_of(match.members.front()), describe(run, first), rank_of(*other),
                                describe(run, run[*other])),
         .advice =
             "The result of such a collective is undefined. Make its tensor the same size on every rank."});
    return;
  }
}

}  // namespace

std::vector<RankStanding> unfinished_standings(const Run& run) {
  const auto unfinished = [](const Rank& rank) {
    return rank.process.state != ProcessState::finished || !rank.open_ranges.empty() ||
           std::ranges::any_of(rank.collectives, &Collective::open);
  };
  std::vector<RankStanding> standings;
  if (std::ranges::none_of(run.ranks, unfinished)) return standings;
  for (const Rank& rank : run.ranks) {
    if (rank.is_traced()) standings.push_back(standing_of(run, rank));
  }
  return standings;
}

void add_hang_findings(const Run& run, std::optional<Nanoseconds> step_time, Findings& findings) {
  constexpr Nanoseconds kShortestHang = 3'000'000'000;
  std::vector<Wait> waits = HangSearch(run, std::max(kShortestHang, 10 * step_time.value_or(0))).waits();
  // Other tools' captures stop at a different collective on each rank.
  std::erase_if(waits, [](const Wait& wait) {
    return wait.rank->process.format != "recording" && !wait.collective->open;
  });
  if (!waits.empty()) findings.push_back(describe_hang(run, waits));
  add_size_mismatch(run, findings);
}

}  // namespace ampscope
