#include "analyzers/compare/rounds.hpp"

#include <algorithm>

namespace ampscope {

std::vector<Standing> standings_of(const std::vector<Contender>& contenders, const Judging& judging) {
  const Scale cost = Scale::of_cost(contenders, judging.job);
  const Scale scale =
      judging.by == Basis::cost || cost.unit() == CostUnit::message ? cost : Scale::of_median_step();
  const auto ratio_against = [&](const Contender& one, const Contender& other) {
    return scale.ratio(one, other, judging, contenders.size() - 1);
  };
  const Contender& best = *std::ranges::min_element(contenders, {}, [&scale](const Contender& each) {
    const std::optional<Estimate> estimate = scale.estimate_of(each);
    return std::pair(!estimate || has_failed(each), estimate ? estimate->log_time : 0);
  });

  std::vector<Standing> standings(contenders.size(), Standing::decided);
  for (std::size_t index = 1; index < contenders.size(); ++index) {
    const std::optional<Ratio> ratio = ratio_against(contenders[index], contenders.front());
    const std::optional<Ratio> against_best = ratio_against(contenders[index], best);
    if (!ratio || has_failed(contenders[index])) {
      standings[index] = Standing::unjudged;
    } else if (ratio->verdict == RatioVerdict::inconclusive) {
      standings[index] = Standing::open;
    } else if (ratio->verdict == RatioVerdict::slower ||
               (against_best && against_best->verdict == RatioVerdict::slower)) {
      standings[index] = Standing::dropped;
    }
  }
  return standings;
}

}  // namespace ampscope
