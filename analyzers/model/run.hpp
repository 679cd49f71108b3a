// A run: its ranks, the groups that they form, and the collectives that they ran together.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "analyzers/model/notes.hpp"
#include "analyzers/model/rank.hpp"
#include "tracer/records/rank_list.hpp"

namespace ampscope {

struct ProcessGroup {
  std::string description;
  std::optional<int> size;
  /// In the group's own order. Unless a source lists them, they are the ranks that were seen to use it.
  RankList members;
  bool members_listed = false;
  /// Each queue of messages between two ranks has a name of its own, and this is the group that it is in.
  std::optional<StringId> parent;

  bool is_whole() const { return members.size() == size; }
};

struct NamedTotal {
  std::int64_t count = 0;
  Nanoseconds time = 0;

  NamedTotal& operator+=(NamedTotal more);
};

/// By name, summed over processes.
struct Totals {
  std::map<std::string, NamedTotal> kernels;
  std::map<std::string, NamedTotal> comm_kernels;
  std::map<std::string, NamedTotal> ranges;
};

struct Run {
  std::vector<Rank> ranks;  ///< By number: first the traced ones, then those that have only logs.
  /// The ranks of each attempt that failed and was started again, oldest first. Nothing else here covers
  /// them.
  std::vector<std::vector<Rank>> earlier_attempts;
  std::optional<int> world_size;
  JobSettings job;
  /// In a run of logs alone, the lines that its steps' times come from, by step.
  std::vector<LoggedSteps> timed_lines;
  std::map<StringId, ProcessGroup> groups;  ///< By name.
  PackedList<Match> matches;                ///< Of the collectives that several ranks show.
  Totals totals;
  std::unique_ptr<StringPool> strings = std::make_unique<StringPool>();
  QualityNotes notes;

  const Rank& operator[](RankIndex rank) const { return ranks[rank.get()]; }
  std::span<const Rank> traced_ranks() const;
  const Rank* find_traced(RankNumber number) const;
  std::string text(StringId id) const { return std::string((*strings)[id]); }
  /// The value on the first rank that has it.
  std::optional<std::string> variable(const std::string& name) const;

  /// Nothing for a collective that is not measured.
  std::optional<Match> match_of(const Collective& collective) const;
  /// How long this rank spent waiting for others in a collective. Nothing if no other rank was matched.
  std::optional<Nanoseconds> wait_in(const Collective& collective) const;
  /// The other end of a send or a receive, if the source names it or the group has only two ranks.
  std::optional<RankNumber> peer_of(const Rank& rank, const Collective& collective) const;

  /// Visits each measured collective once, however many ranks ran it.
  template <typename Visit>
  void for_each_match(Visit visit) const {
    for (const Match& match : matches) visit(match);
    for (const Rank& rank : ranks) {
      for (std::size_t index = 0; index < rank.collectives.size(); ++index) {
        if (rank.collectives.matches()[index]) continue;
        if (const auto lone = match_of(rank.collectives[index])) visit(*lone);
      }
    }
  }
};

/// The duration of each step on its slowest rank, by step number.
std::map<std::int64_t, Nanoseconds> slowest_durations(std::span<const Rank> ranks, bool steady_only);

}  // namespace ampscope
