#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tracer/import/kineto/kineto_events.hpp"
#include "tracer/records/process_writer.hpp"
#include "tracer/records/rank_list.hpp"

namespace ampscope::import {

/// The members of a group, if the profiler's description tells them all.
std::optional<RankList> members_of(const GroupDescription& group);

/// The process groups of a PyTorch trace, which describes each in its header and again with each collective.
class ProfilerGroups {
 public:
  void add(const GroupDescription& group);

  /// The rank within the named group of a rank of the job.
  std::optional<int> position_of(std::int64_t rank, std::string_view group) const;

  struct Choice {
    std::string_view name;
    int size = 0;
    bool is_guess = false;
  };
  /// The group of a collective that names none: the only one that has its size, or else the only one of those
  /// whose description has one of the words, tried in order. Groups with the same members count as one.
  std::optional<Choice> choose(std::optional<int> size, const std::vector<std::string_view>& words) const;

  /// One record for each group.
  void send_to(ProcessWriter& writer) const;

 private:
  struct Known {
    std::string description;
    std::optional<RankList> members;
  };
  std::map<std::string, Known, std::less<>> groups_;
};

}  // namespace ampscope::import
