// The links of a changed job, and what its collectives take on them.
#pragma once

#include "analyzers/replay/change.hpp"
#include "analyzers/replay/workload.hpp"

namespace ampscope {

/// The share of its nominal rate that a link is taken to give, and the least and most that is usual.
inline constexpr double kLinkEfficiency = 0.94;
inline constexpr double kLeastLinkEfficiency = 0.8;
inline constexpr double kMostLinkEfficiency = 0.98;

/// Which end of a range a simulation is for.
enum class Outlook { best, likely, worst };

/// It refers to its arguments.
class Network {
 public:
  Network(const Workload& workload, const std::vector<BandwidthRow>& baseline, const Change& change,
          Outlook outlook = Outlook::likely)
      : workload_(workload), baseline_(baseline), change_(change), outlook_(outlook) {}

  /// Whether any collective takes another time than it did.
  bool differs() const;
  /// The size of the groups that reduce gradients, or without those of the job.
  int main_ranks() const;
  /// The most that were measured, by the run or by the baseline.
  int ranks_covered() const;
  /// That of Workload::fit. Nothing on one rank.
  std::optional<LinkModel> main_link() const;

  void retime(StepGraph& graph) const;

 private:
  std::optional<LinkModel> link_for(const LinkFit* fit, CollectiveOp op, int ranks, bool is_replaced) const;
  int new_size_of(const Operation& operation) const;

  const Workload& workload_;
  const std::vector<BandwidthRow>& baseline_;
  const Change& change_;
  Outlook outlook_;
};

}  // namespace ampscope
