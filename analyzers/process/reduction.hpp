// The passes over one process, in their order.
#pragma once

#include <functional>

#include "analyzers/process/gatherer.hpp"

namespace ampscope {

struct TimelineRequest {
  std::vector<std::int64_t> steps;
  std::size_t segments = 1000;  ///< How many of each activity a rank may keep of each step.
};

/// A process as a rank of its own, which has no number yet, and what it adds to the run.
struct ReducedProcess {
  Rank rank;
  std::vector<Group> groups;
  std::map<StringId, std::optional<int>> groups_used;  ///< With the size that its collectives give.
  Totals totals;
  QualityNotes notes;
};

/// `shared_id` gives a name its id in the whole run's strings.
ReducedProcess reduce(Process process, Gathered gathered, const Classifier& classifier,
                      const TimelineRequest& timeline,
                      const std::function<StringId(std::string_view)>& shared_id);

}  // namespace ampscope
