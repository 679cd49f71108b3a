// What each collective is for.
#pragma once

#include <map>
#include <set>
#include <tuple>

#include "analyzers/model/group_role.hpp"
#include "analyzers/process/lanes.hpp"

namespace ampscope {

/// A purpose comes from the framework's own mark; else from the group's description; else from the pattern of
/// a few steps, which is a guess. The strings are the process's own.
class PurposeFinder {
 public:
  PurposeFinder(const ProcessTrace& trace, const std::vector<Step>& steps,
                const PackedList<Collective>& collectives, const LaneMeasures& measures,
                const std::vector<Group>& groups);

  Collective with_purpose(Collective collective) const;
  /// For a collective that names no group: the process's only group that is described as serving its purpose.
  const Group* group_for(const Collective& collective) const;

 private:
  /// Where in its step a collective is launched.
  enum class Moment { forward, backward, after_backward, unknown };
  using Shape = std::tuple<StringId, CollectiveOp, std::optional<std::int64_t>>;  // With the group first.
  struct Counts {
    int forward = 0;
    int backward = 0;
    int all = 0;
  };

  Moment moment_of(const Collective& collective) const;
  bool blocks_early_in_step(const Collective& collective, const LaneMeasures& measures) const;
  void find_activations(const std::vector<Collective>& sample, int steps, const LaneMeasures& measures);
  void find_sharding(const std::vector<Collective>& sample, double marked_gradient_bytes);
  std::optional<Purpose> by_description(const Collective& collective, Moment moment) const;
  Purpose by_pattern(const Collective& collective, Moment moment) const;

  const ProcessTrace& trace_;
  const std::vector<Step>& steps_;
  const std::vector<Group>& groups_;
  std::map<std::string_view, GroupRole> roles_;
  bool gradients_marked_ = false;
  std::set<Shape> activations_;
  std::map<StringId, std::optional<std::int64_t>> largest_activations_;  ///< By group.
  std::set<StringId> expert_groups_;
  bool gathers_in_passes_ = false;
  bool gathers_after_update_ = false;
};

}  // namespace ampscope
