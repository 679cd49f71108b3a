// A job's process groups against those that do the same work.
//
// All ranks of a ring see one transfer time, so a single group cannot show which of its links is slow. But
// where groups send the same messages, the slow ones have the link in common, and the fast ones lack it.
#pragma once

#include <string>
#include <vector>

#include "analyzers/measure/layout.hpp"
#include "analyzers/model/cause.hpp"

namespace ampscope {

struct SlowGroup {
  std::vector<RankNumber> ranks;
  double rate = 0;  ///< These two are bus bandwidths.
  double usual = 0;
  Nanoseconds excess = 0;  ///< Over all its recorded collectives.
};

struct GroupComparison {
  int compared = 0;
  std::vector<SlowGroup> slow;  ///< The slowest first.
  /// `host`, `pair`, or `unknown` if the slow groups share more than that.
  Cause cause = Cause::unknown;
  std::vector<std::string> hosts;
  std::vector<RankNumber> ranks;
  bool on_one_host = false;      ///< The whole job is, so that `ranks` are the ends of its links.
  bool is_within_hosts = false;  ///< No slow group leaves its host.
};

GroupComparison compare_groups(const Run& run, const Layout& layout);

}  // namespace ampscope
