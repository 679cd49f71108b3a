// How a job divides its work between its ranks.
#pragma once

#include <vector>

#include "analyzers/model/group_role.hpp"
#include "analyzers/model/run.hpp"

namespace ampscope {

struct GroupResult {
  std::string name;
  std::string description;
  std::optional<int> size;
  RankList ranks;
  GroupRole role = GroupRole::other;  ///< If it serves several, the one for which it moves the most.
};

struct Dimension {
  GroupRole role = GroupRole::data;
  int size = 1;
};

struct Layout {
  std::vector<Dimension> dimensions;  ///< From the outermost. Empty if the ranks are not known to share work.
  std::vector<GroupResult> groups;    ///< Those that the steps use.
  /// The traced ranks, in sets that do the same work: one set for each stage of a pipeline, and else one in
  /// all.
  std::vector<std::vector<RankIndex>> peers;

  std::optional<int> size_of(GroupRole role) const;
};

Layout find_layout(const Run& run);

/// The collectives of a few of a rank's steady steps, which stand for all. Without steps, of its first ones.
struct StepSample {
  std::vector<Collective> collectives;
  int steps = 0;
};
StepSample sample_steps(const Rank& rank);

}  // namespace ampscope
