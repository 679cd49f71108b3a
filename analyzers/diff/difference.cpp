#include "analyzers/diff/difference.hpp"

#include <algorithm>
#include <tuple>

namespace ampscope {
namespace {

/// A tensor says more than a figure of the whole step, so it wins a tie.
auto order_of(const Difference& difference) {
  StepPart part = difference.what.value_or(StepPart::forward);
  // These are read at the update, and so cannot tell the backward pass from the reduction.
  if (difference.evidence == DiffEvidence::gradients || difference.evidence == DiffEvidence::gradient_norm)
    part = StepPart::reduction;
  return std::tuple(difference.step, part, difference.evidence != DiffEvidence::tensor);
}

}  // namespace

std::vector<Both<const Rank*>> common_ranks(Both<const Run*> runs) {
  std::vector<Both<const Rank*>> pairs;
  for (const Rank& rank : runs[0]->traced_ranks()) {
    if (const Rank* other = runs[1]->find_traced(rank.number)) pairs.push_back({&rank, other});
  }
  return pairs;
}

void keep_earlier(std::optional<Difference>& kept, const std::optional<Difference>& other) {
  if (!other) return;
  if (!kept || order_of(*other) < order_of(*kept)) {
    kept = other;
  } else if (order_of(*other) == order_of(*kept) && other->evidence == kept->evidence &&
             other->module == kept->module) {
    for (const RankNumber rank : other->ranks) {
      if (std::ranges::count(kept->ranks, rank) == 0) kept->ranks.push_back(rank);
    }
  }
}

}  // namespace ampscope
